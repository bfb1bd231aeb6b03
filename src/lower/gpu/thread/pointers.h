#pragma once

#include "lower/gpu/gpu_env.h"

namespace tw {

/// Loop versioning for tensors at pointers, whose alignment no variant knows. A loop that runs
/// along one tests once whether vectors would be aligned, and has a version in which they are known
/// to be.
Stmt align_pointers(const Stmt& body, const GpuEnv& env);

}  // namespace tw
