#include "analysis/corners.h"

#include <algorithm>

#include "analysis/linear.h"
#include "ir/traverse.h"

namespace tw {

Expr always(const Expr& test, bool wanted, const Parallel& loop) {
  const auto varies = [&](const Expr& e) {
    return std::ranges::any_of(loop.vars, [&](const Var& var) { return uses(e, var); });
  };
  if (!varies(test)) return wanted ? test : negation(test);
  if (const auto* op = test.as<Unary>(); op && op->op == UnaryOp::Not)
    return always(op->value, !wanted, loop);
  const auto* op = test.as<Binary>();
  if (op && (op->op == BinaryOp::And || op->op == BinaryOp::Or)) {
    const Expr a = always(op->a, wanted, loop);
    const Expr b = always(op->b, wanted, loop);
    if (!a || !b) return {};
    return (op->op == BinaryOp::And) == wanted ? both(a, b) : either(a, b);
  }
  if (!op || (op->op != BinaryOp::Lt && op->op != BinaryOp::Le) || !is_index_type(op->a.type()))
    return {};

  Linear excess = Linear::of(op->a - op->b);
  Substitution worst;
  for (size_t axis = 0; axis < loop.vars.size(); ++axis) {
    const Var& var = loop.vars[axis];
    worst[var] = (excess.coefficient(var) > 0) == wanted ? loop.extents[axis] - 1 : i32(0);
    excess.terms.erase(var);
  }
  if (excess.overflowed || varies(excess.expr())) return {};
  return always(substitute(test, worst), wanted, loop);
}

}  // namespace tw
