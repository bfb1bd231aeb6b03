#pragma once

#include "loops/sets/set.h"

namespace tw::loops {

/// A range that holds all values that a variable has in a set, in terms of the other variables.
struct Bounds {
  Expr first, count;  ///< Of the variable's type. The count may be negative.
  Set implied;        ///< What holds of each value in the range, if `needed` does.
  Expr needed;        ///< Without this, the set has no point.
};

/// As tight as is cheap, where `context` holds. Nothing if the variable has no bounds.
std::optional<Bounds> bounds_of(const Var& var, const Set& set, const Set& context);

/// The narrowest range that has one constant count, whatever the other variables are.
std::optional<Bounds> box_of(const Var& var, const Set& set);

}  // namespace tw::loops
