#pragma once

#include "lower/gpu/gpu_context.h"

namespace tw {

/// Splits the turns of a pipelined loop into those that a mask cuts and those that lie wholly
/// within it. A mask is a choice between minus infinity and something else, by comparisons that are
/// linear in a Parallel's variables; so one test at a corner tells for the whole tile. Within the
/// mask the Parallel makes no choice. One that only zeroes a product's sums leaves that to the
/// product.
Stmt split_masks(const Stmt& body, GpuContext& context);

}  // namespace tw
