#pragma once

#include "ir/stmt.h"

namespace tw {

/// From sm_90 on, ptxas (12.8 to 13.0 at least) makes one instruction of `n = max(0, min(a, b))`
/// and `n == b`, and gives it the predicate of `n == a`. Selects and branches that clamp count as
/// well, and the test may be one that the compiler wrote for a loop. This puts `zero`, an int32
/// whose value the assembler cannot see, in the way of both halves.
Stmt hide_clamps(const Stmt& body, const Var& zero);

}  // namespace tw
