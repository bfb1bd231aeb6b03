#pragma once

#include "lower/gpu/gpu_env.h"

namespace tw {

/// A program's warps have 32 lanes everywhere, so that it means the same. Where the hardware's have
/// 64, this makes each shuffle and warp barrier work within a half, and refuses what such a GPU
/// cannot do.
Stmt fit_to_waves(const Stmt& body, const GpuEnv& env);

}  // namespace tw
