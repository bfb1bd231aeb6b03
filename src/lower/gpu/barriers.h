#pragma once

#include "lower/gpu/gpu_context.h"
#include "lower/place.h"

namespace tw {

/// Puts a barrier between any two statements that may use the same memory from different threads,
/// one of them writing; and a proxy fence before it if wgmma is to read what the threads wrote. It
/// runs after placement, because tiles that share memory conflict too. If the body `repeats` for
/// another tile of the grid, its end is also ordered before its beginning.
Stmt insert_barriers(const Stmt& body, const Placement& placement, bool repeats,
                     GpuContext& context);

}  // namespace tw
