#pragma once

#include "ir/stmt.h"

namespace tw {

/// Two int32s whose values the compiler cannot see. A test that passes may tell it the second's.
struct HiddenZeros {
  Var for_values{"zero"};
  Var for_tests{"nought"};
};

/// Puts hidden zeros in the way of what it would get
/// wrong (ptxas 13.0 at least):
///
/// - From sm_90 on, it makes one instruction of `n = max(0, min(a, b))` and `n == b`, with the
///   predicate of `n == a`. Selects and branches that clamp count as well, and the test may be one
///   that the compiler wrote for a loop, so both halves are hidden.
/// - It makes one instruction of `max(max(-a, b), c)`, or of the minima, and drops the sign.
/// - It takes `abs(x)` never to be negative, though that of the least integer is.
/// - It widens the negation of 8 or 16 bits without wrapping it first.
/// - It saturates for `max(0.0, min(1.0, x))`, which makes 0 of a NaN.
/// - From sm_90 on, it emulates mma.sync on 8-bit floats, and may take a wrong constant for an
///   operand that it knows.
///
/// The compiler finds negations in many forms of arithmetic, so all of those are hidden.
Stmt work_around_ptxas(const Stmt& body, const HiddenZeros& zeros);

}  // namespace tw
