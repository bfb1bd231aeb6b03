#pragma once

#include "lower/gpu/gpu_env.h"

namespace tw {

/// Stream-K: where the last wave of tiles would leave SMs idle, has the tile scheduler share out
/// the iterations of the last two waves evenly. A tile that is cut is begun by one block, which
/// leaves its accumulators in scratch memory, and is taken up from there by the next. Nothing is
/// added in another order, so the result has the bits that it would have had.
Kernel stream_k(Kernel kernel, const GpuEnv& env, Report& report);

/// Multicast needs an even axis. Where it would gain much and the grid has none, this lengthens
/// one by tiles that keep their partners company through the main loop, and store nothing.
Kernel pad_grid(Kernel kernel, const GpuEnv& env, Report& report);

}  // namespace tw
