#pragma once

#include "builder/builder.h"
#include "graph/term.h"
#include "ir/operators.h"

namespace tilewright::graph {

/// Writes terms into a program, each once. A copy is for an inner scope.
class Expressions {
 public:
  /// Asked for axes, symbols, loads and folds that have not been set.
  using Leaf = std::function<tw::Expr(const Term&, Expressions&)>;

  /// Without a builder nothing gets a name, and the expressions are whole.
  Expressions(tw::Builder* b, tw::DType index, Leaf leaf)
      : b_(b), index_(index), leaf_(std::move(leaf)) {}

  Expressions with(Leaf leaf) const;

  void set(const Term& term, const tw::Expr& value) { known_[term] = value; }

  tw::Expr operator()(const Term& term);
  tw::Expr index(const Term& term) { return cast(index_, (*this)(term)); }
  tw::Expr index(const tw::Expr& e) const { return cast(index_, e); }

  /// To divide by. Where it would be 0, there is nothing to compute.
  tw::Expr divisor(const Term& size) { return max(index(size), 1); }

  /// A value that is about to be stored. A mere copy converts nothing.
  tw::Expr stored(tw::DType dtype, const Term& value);

 private:
  tw::Expr write(const Term& term);
  tw::Expr write_binary(const Term& term);

  tw::Builder* b_;
  tw::DType index_;
  Leaf leaf_;
  TermMap<tw::Expr> known_;
};

/// As a Binary term means it.
tw::Expr combined(tw::BinaryOp op, const tw::Expr& a, const tw::Expr& b);

}  // namespace tilewright::graph
