#pragma once

#include "lower/gpu/gpu_context.h"

namespace tw {

/// Programmatic dependent launch: has each role wait for earlier kernels only once it is set up,
/// and then let later ones begin.
Stmt launch_early(const Stmt& kernel, GpuContext& context);

/// Turns roles into branches on the warp's number, and their TileLoops into the tile scheduler's
/// code.
Launch assemble(const Stmt& kernel, GpuContext& context);

}  // namespace tw
