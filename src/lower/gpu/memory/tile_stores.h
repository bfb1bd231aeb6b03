#pragma once

#include "lower/gpu/gpu_env.h"

namespace tw {

/// Whether a statement copies a shared tile to a tensor, for a helper warp that is better off
/// leaving that to TMA. `insert_barriers` asks this too, so that the tile's writers fence.
bool is_tile_store(const Stmt& s, const GpuEnv& env);

/// Has TMA make those copies. The warp goes on once the tile has been read, and waits for the
/// tensor to be written only where something could tell.
Stmt store_tiles(const Stmt& body, const GpuEnv& env);

}  // namespace tw
