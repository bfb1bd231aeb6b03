#pragma once

#include "lower/gpu/gpu_env.h"

namespace tw {

/// Has cp.async make the copies into shared tiles that no pipeline has taken. They then need no
/// registers, and all of their loads are under way together, until something else depends on them.
Stmt copy_directly(const Stmt& body, const GpuEnv& env);

}  // namespace tw
