#pragma once

#include "ir/stmt.h"

namespace tw {

/// Puts `zero`, an int32 whose value the assembler cannot see, in the way of what it would get
/// wrong (ptxas 13.0 at least):
///
/// - From sm_90 on, it makes one instruction of `n = max(0, min(a, b))` and `n == b`, and gives
/// that
///   the predicate of `n == a`. Selects and branches that clamp count as well, and the test may be
///   one that the compiler wrote for a loop, so both halves are hidden.
/// - It widens the negation of an int16 without wrapping it first, and the compiler finds negations
///   in many forms of arithmetic.
Stmt work_around_ptxas(const Stmt& body, const Var& zero);

}  // namespace tw
