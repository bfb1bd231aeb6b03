#pragma once

#include "lower/gpu/gpu_env.h"

namespace tw {

/// Gives a statement of a Parallel's body as the thread runs it for a slot.
using Instantiate = std::function<Stmt(const Stmt&, const Expr& slot)>;

/// Whether lanes are arranged as matrix instructions have them, so that the order of slots matters.
bool is_matrix_layout(const FragmentLayout& layout);

/// Expands a loop with ldmatrix or stmatrix, if it only computes a fragment from a shared tile or
/// only stores to a shared tile, and each warp's registers make up 8 x 16-byte matrices of that
/// tile. Otherwise gives nothing.
Stmt try_matrix_moves(const Parallel& loop, const Expr& first, int64_t count,
                      const Instantiate& iteration, const SourceLoc& loc, const GpuEnv& env);

}  // namespace tw
