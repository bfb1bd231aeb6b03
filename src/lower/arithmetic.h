#pragma once

#include "analysis/facts.h"

namespace tw {

/// Leaves only arithmetic that machines have, and so runs last.
///
/// Operations on narrow floats are done in float32 and rounded, and such floats convert to and
/// from float32 alone. Flooring division becomes a shift or truncating division, with a correction
/// where an operand may be negative; an integer divided by zero gives zero. Sums and
/// products of bools are done on integers.
Stmt lower_arithmetic(const Stmt& body, const Facts& facts);

}  // namespace tw
