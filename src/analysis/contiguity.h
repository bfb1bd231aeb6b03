#pragma once

#include "analysis/facts.h"

namespace tw {

/// The most bytes that a GPU thread moves at once.
inline constexpr int kVectorBytes = 16;

/// The largest power of two `n`, up to 16 bytes' worth, such that any `n` elements along the
/// buffer's last axis that start at a multiple of `n` are adjacent and aligned in memory.
int64_t vector_limit(const Buffer& buffer, const Facts& facts);

/// As `lane` counts from 0 to `lanes`, a power of two, how many consecutive values at a time make
/// one aligned vector access of `buffer[indices]`. The indices should be simplified.
int64_t vector_width(const Buffer& buffer, const std::vector<Expr>& indices, const Var& lane,
                     int64_t lanes, const Facts& facts);

/// `condition` without `lane`, if it is the same in all lanes.
Expr same_in_all_lanes(const Expr& condition, const Var& lane, int64_t lanes, const Facts& facts);

}  // namespace tw
