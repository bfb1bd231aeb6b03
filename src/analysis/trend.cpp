#include "analysis/trend.h"

#include <algorithm>

#include "ir/operators.h"
#include "ir/traverse.h"

namespace tw {
namespace {

int sign(int64_t x) { return static_cast<int>(std::clamp<int64_t>(x, -1, 1)); }

}  // namespace

Trends::Trends(const Stmt& root, const Var& var) : known_{{var, 1}} {
  for_each<Let>(root, [&](const Let& op) { known_[op.var] = of(op.value); });
}

int Trends::of(const Expr& e) const {
  if (e.as<Variable>()) return known_.contains(Var::from(e)) ? known_.at(Var::from(e)) : 0;
  if (const auto* op = e.as<Cast>()) return of(op->value);
  if (const auto* op = e.as<Select>()) return sign(of(op->if_true) + of(op->if_false));
  const auto* op = e.as<Binary>();
  if (!op) return 0;
  switch (op->op) {
    case BinaryOp::Add:
    case BinaryOp::Min:
    case BinaryOp::Max: return sign(of(op->a) + of(op->b));
    case BinaryOp::Sub: return sign(of(op->a) - of(op->b));
    case BinaryOp::Mul:
    case BinaryOp::Div:
    case BinaryOp::TruncDiv: return of(op->a) * sign(as_int(op->b).value_or(1));
    default: return 0;
  }
}

}  // namespace tw
