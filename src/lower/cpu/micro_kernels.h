#pragma once

#include "lower/env.h"

namespace tw {

/// Replaces each GEMM, deep ones too, by loops over register blocks, and spreads the prefetches
/// that precede it through them. An operand is as `pack_operands` leaves it, or else a part of a
/// tensor that `stream_operands` has found to be in bounds.
///
/// A block is a sum of outer products. Where b is a transposed tensor, whose vectors lie along K,
/// it is a set of dot products instead; or, to keep a fixed order, b is turned in registers. A
/// multiplier takes a word of each operand at a time, and AMX sixteen.
Stmt expand_micro_kernels(const Stmt& body, const CpuEnv& env);

}  // namespace tw
