#pragma once

#include "ir/stmt.h"

/// What the corners of a box tell of a test that is made of linear comparisons.
namespace tw {

/// By how much an integer grows with `x`, if it is linear in that.
std::optional<int64_t> slope_in(const Expr& e, const Var& x);

/// A condition, the same for all of a loop's iterations, under which `test` is `wanted` in each.
/// It is nothing if that hangs on a part which is not linear in the loop's variables.
Expr always(const Expr& test, bool wanted, const Parallel& loop);

/// From `first` to before `end`, in int64. A bound that is nothing is no bound.
struct Hull {
  Expr first{}, end{};
  bool is_tight = true;  ///< It was found from all of the test, and has no gaps.
};

/// The values of `x` for which `test` may hold in some iteration of a loop.
Hull hull_of(const Expr& test, const Var& x, const Parallel& loop);

}  // namespace tw
