#pragma once

#include "analysis/facts.h"

namespace tw {

/// An expression with the same value. Index arithmetic becomes a canonical sum, in which division
/// and remainder by constants are pushed as far in as the ranges allow; so the digits of a number
/// put together from digits come out again. Arithmetic on floats is left as it is.
Expr simplify(const Expr& e, const Facts& facts);

/// Also drops branches and loops that cannot run, loops that run once, and unused names, and puts
/// constants and linear index expressions in place of their names.
Stmt simplify(const Stmt& s, const Facts& facts);

inline bool can_prove(const Expr& condition, const Facts& facts) {
  return is_int(simplify(condition, facts), 1);
}

}  // namespace tw
