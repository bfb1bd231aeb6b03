#pragma once

#include "lower/env.h"

namespace tw {

/// Where a tile is copied from a tensor for one GEMM alone, makes the two one loop over a few
/// rows at a time, so that those go from the tensor to the first-level cache and no further. This
/// is done for a, or for b if a is small. Rows that the GEMM uses only a few times are not
/// copied at all, unless they cross the tensor's edge.
///
/// It runs after `pack_operands`, so that the other operands are packed once for all the pieces.
Stmt stream_operands(const Stmt& body, const CpuEnv& env);

}  // namespace tw
