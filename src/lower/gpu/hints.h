#pragma once

#include "lower/gpu/fit.h"

namespace tw {

/// Says of each copy from a tensor to a shared tile that does not run ahead by the fastest means
/// why that is, and what would change it.
void explain_copies(const Stmt& body, const Pipeline& pipeline, GpuContext& context);

/// Keeps the tiles' layouts, to be shown.
void note_tiles(const Stmt& body, GpuContext& context);

}  // namespace tw
