#pragma once

#include "ir/expr.h"

namespace tw {

/// How a float changes with `x`, which is a variable or any other part of it. Where there is a
/// corner it gives what torch does, and zero through integers and comparisons.
Expr derivative(const Expr& e, const Expr& x);

}  // namespace tw
