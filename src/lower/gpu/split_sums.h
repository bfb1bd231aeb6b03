#pragma once

#include "lower/gpu/gpu_context.h"

namespace tw {

/// Has the blocks of a cluster share the turns of a loop that only adds up products, where the loop
/// asks for that or the grid would leave most multiprocessors idle. Each warp's sums then go to one
/// of the blocks, through its shared memory, and that block adds them in a fixed order and runs the
/// warp's part of the Parallel that ends the kernel. So the result is the same in every run, and no
/// global memory is needed. Sets `context.splits`.
Stmt split_sums(const Stmt& body, GpuContext& context);

}  // namespace tw
