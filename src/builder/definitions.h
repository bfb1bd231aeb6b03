#pragma once

#include <map>
#include <optional>

#include "ir/expr.h"

namespace tw {

/// Remembers what names stand for, in order to see that `A[lo:hi]` has a constant length.
class Definitions {
 public:
  void add(const Var& var, const Expr& value);

  /// Notes the index of a loop, a block or a thread, and its least value.
  void add_counter(const Var& var, int64_t least = 0) { counters_[var] = least; }

  /// `a - b`, if it is plainly the same whatever the variables hold.
  std::optional<int64_t> difference(const Expr& a, const Expr& b) const;

  /// Whether `e` is plainly a multiple of `factor`.
  bool is_multiple(const Expr& e, int64_t factor) const;

  /// Whether `e` is negative because it only subtracts counters, as `-i - 1` does. `i - 8` is not.
  bool counts_backward(const Expr& e) const;

 private:
  std::map<Var, int64_t> counters_;
  std::map<Var, Expr> values_;
};

}  // namespace tw
