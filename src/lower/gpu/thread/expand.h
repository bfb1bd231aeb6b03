#pragma once

#include "lower/gpu/gpu_env.h"

namespace tw {

/// Replaces the tile operations that are left by what each thread does for them, and fragments by
/// local arrays. Loops whose variable picks among registers are unrolled.
Stmt expand_to_threads(const Stmt& body, const GpuEnv& env);

}  // namespace tw
