#pragma once

#include "lower/gpu/gpu_env.h"

namespace tw {

/// Split-K: has the blocks of a cluster share the iterations of a GEMM's loop, where the loop asks
/// for that or the grid would leave most SMs idle. It is legal if all that the loop carries is
/// accumulated, and no tensor is written before it ends.
///
/// Each warp's accumulators then go to one of the blocks, through its shared memory. That block
/// adds them in a fixed order, and runs the warp's part of all that follows the loop; if that
/// crosses warps, one block takes them all. So the result is the same in every run, and no global
/// memory is needed.
Kernel split_k(Kernel kernel, const GpuEnv& env, Report& report);

}  // namespace tw
