#pragma once

#include <functional>

#include "ir/expr.h"

namespace tw {

/// A front end can use one subexpression many times over, so that a small graph of nodes stands for
/// an enormous tree. This has `name` replace each large part that is used more than once and is
/// certain to be evaluated, innermost first.
Expr name_repeated_parts(const Expr& root, const std::function<Expr(const Expr&)>& name);

}  // namespace tw
