#pragma once

#include "lower/gpu/gpu_context.h"

namespace tw {

/// Takes a kernel from the tile level to the scheduled level, and records its decisions.
///
/// Copies run as far ahead as the loops ask, if that fits in shared memory. If not, this gives up
/// persistence, so that later tiles can use the pipes' memory; then stages, one by one; and then
/// keeps the tiles that the compiler itself added in global scratch memory. It throws CompileError
/// if the user's own tiles are too large even so. Loops with For::kAnyStages get what pays.
Stmt schedule(const Stmt& body, GpuContext& context);

}  // namespace tw
