#pragma once

#include "lower/gpu/gpu_env.h"

namespace tw {

/// Programmatic dependent launch: has each role wait for earlier kernels only once it is set up,
/// and then let later ones begin.
Stmt launch_early(const Stmt& kernel, const GpuEnv& env);

/// Makes a Launch: lifts the host's part out, and turns roles into branches on the warp's number
/// and their TileLoops into the tile scheduler's code.
Stmt assemble(const Kernel& kernel, const GpuEnv& env);

}  // namespace tw
