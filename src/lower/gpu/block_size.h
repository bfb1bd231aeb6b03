#pragma once

#include "lower/gpu/gpu_env.h"

namespace tw {

/// Settles how many threads the block has, and in what terms the passes speak of them.
Kernel number_threads(Kernel kernel, const GpuEnv& env, Report& report);

}  // namespace tw
