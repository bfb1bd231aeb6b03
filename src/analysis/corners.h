#pragma once

#include "ir/stmt.h"

namespace tw {

/// A condition, the same for all of a loop's iterations, under which `test` is `wanted` in each.
/// It looks at the corners of the loop's box, so it is nothing unless `test` is made of comparisons
/// that are linear in the loop's variables.
Expr always(const Expr& test, bool wanted, const Parallel& loop);

}  // namespace tw
