#pragma once

#include "lower/gpu/gpu_env.h"

namespace tw {

/// Makes mbarriers and their phases of pipes, and instructions of the producer's copies.
Stmt lower_pipes(const Stmt& kernel, const GpuEnv& env);

}  // namespace tw
