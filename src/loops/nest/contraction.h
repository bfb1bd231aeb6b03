#pragma once

#include "loops/nest/nest.h"

namespace tw::loops {

/// Turns `x = x + e` and its kin into a reduction of the terms `e`; or else says that it is none.
bool mark_as_reduction(Statement& s);

/// A reduction seen, along three of its loops, as a sum of matrix products.
struct Contraction {
  /// The left factor does not depend on the column, nor the right one on the row.
  struct Product {
    Expr left, right;
  };

  Var row, column, depth;
  std::vector<Product> products;
  DType sum_type;

  /// Throws std::invalid_argument, with the reason, if it is not one.
  static Contraction of(const Statement& s, const Vars& loops);
  static std::optional<Contraction> find(const Statement& s, const Vars& loops);
};

}  // namespace tw::loops
