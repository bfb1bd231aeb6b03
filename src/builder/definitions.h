#pragma once

#include <map>
#include <optional>

#include "ir/expr.h"

namespace tw {

/// Remembers what names stand for, in order to see that `A[lo:hi]` has a constant length.
class Definitions {
 public:
  void add(const Var& var, const Expr& value);

  /// `a - b`, if it is plainly the same whatever the variables hold.
  std::optional<int64_t> difference(const Expr& a, const Expr& b) const;

  /// Whether `e` is plainly a multiple of `factor`.
  bool is_multiple(const Expr& e, int64_t factor) const;

 private:
  std::map<Var, Expr> values_;
};

}  // namespace tw
