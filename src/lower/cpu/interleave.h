#pragma once

#include "lower/env.h"

namespace tw {

/// Gives each GEMM that has a multiplier its b, unless that is a tensor, as a tile of uint32 in
/// panels, where a word holds two or four steps of K. The loop that fills b then makes those words.
///
/// Products of bfloat16 take subnormals as zero, so such a GEMM gets a second version that widens,
/// for the tiles in which that could change a bit.
Stmt interleave_operands(const Stmt& body, const CpuEnv& env);

}  // namespace tw
