#pragma once

#include <optional>
#include <vector>

#include "ir/operators.h"
#include "ir/traverse.h"

struct isl_set;

namespace tw::loops {

using Vars = std::vector<Var>;

inline Vars all_but(Vars vars, const Var& one) {
  std::erase(vars, one);
  return vars;
}

/// Whether an integer or a condition is made of variables by sums, comparisons, min, max, and
/// products and quotients with constants.
bool is_affine(const Expr& e);

/// A set of ways to give integers to variables: a formula of Presburger arithmetic. A variable
/// that it does not name is free, so sets over different variables combine without more ado.
///
/// Each operation has a budget of work, beyond which it is a CompileError. Threads take turns.
class Set {
 public:
  /// `value` is zero, or is at least zero.
  struct Constraint {
    Expr value;
    bool is_equality;

    Expr holds() const { return is_equality ? eq(value, 0) : le(0, value); }
  };
  using Piece = std::vector<Constraint>;

  /// Everything.
  Set();

  /// Where a condition may hold: exactly that if it is affine.
  Set(const Expr& condition);  // NOLINT
  static Set nothing() { return boolean(false); }

  Set(const Set& other);
  Set& operator=(const Set& other);
  ~Set();

  friend Set operator&(const Set& a, const Set& b);
  friend Set operator|(const Set& a, const Set& b);
  friend Set operator-(const Set& a, const Set& b);

  /// Where some values of these variables are in the set.
  Set without(const Vars& vars) const;

  /// Where the values are in the set. They may use the variables that they replace.
  Set substitute(const Substitution& values) const;

  /// Supersets: one without divisions, and one that also is a single piece.
  Set relaxed() const;
  Set hull() const;

  /// A simpler set that is the same within `context`.
  Set given(const Set& context) const;

  bool is_empty() const;
  bool within(const Set& other) const { return (*this - other).is_empty(); }

  /// Nothing if there is no bound, or no point.
  std::optional<int64_t> greatest(const Expr& affine) const;
  std::optional<int64_t> least(const Expr& affine) const;

  /// The one value that each of these can have, in terms of the others, if each has such a formula.
  std::optional<Substitution> solve(const Vars& unknowns) const;

  /// Constants for all variables, and for `also`: a point near zero of a set that is not empty.
  Substitution example(const Vars& also) const;

  /// The set as a union of intersections, and as an expression.
  std::vector<Piece> pieces() const;
  Expr condition() const;

 private:
  friend class Isl;
  explicit Set(isl_set* taken);

  isl_set* set_;
};

}  // namespace tw::loops
