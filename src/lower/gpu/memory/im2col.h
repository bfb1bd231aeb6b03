#pragma once

#include "lower/gpu/memory/tma_gathers.h"

namespace tw {

/// Adds the walks, and their offsets and coordinates, if the outer `indices` of a tensor go through
/// it as im2col mode can.
bool find_walks(TmaGather& gather, const std::vector<Expr>& indices, const Facts& facts);

}  // namespace tw
