#pragma once

#include "lower/gpu/gpu_env.h"

namespace tw {

/// Stores in swizzled panels the shared tiles that are read or written other than row by row:
/// operands of GEMMs, and tiles that meet a fragment. That is the form that wgmma demands, that
/// TMA writes, and that ldmatrix reads without bank conflicts. Panels are as wide as
/// every use allows.
Stmt choose_shared_layouts(const Stmt& body, const GpuEnv& env);

/// Whether a tile consists of whole blocks of 8 rows by 16 bytes.
bool can_have_panels(const Buffer& tile);

/// A tile in panels as wide as possible, up to the hardware's 128 bytes, whose width divides `run`.
Buffer in_panels(const Buffer& tile, int64_t run);

}  // namespace tw
