#pragma once

#include "analysis/facts.h"

namespace tw {

/// Runs `body` for `lane` from 0 to `lanes`, a power of two; the iterations are independent.
///
/// The arithmetic stays scalar, as a GPU's is. Loads that are adjacent from lane to lane are done
/// first, as vectors into registers, and such stores and sums last, from registers.
Stmt vectorize(const Var& lane, int64_t lanes, const Stmt& body, Facts& facts);

}  // namespace tw
