#include "analysis/magnitudes.h"

#include "analysis/linear.h"
#include "ir/operators.h"
#include "ir/traverse.h"

namespace tw {
namespace {

/// A formula is evaluated at every call.
constexpr int kTallest = 24;

Expr capped(const Expr& e) {
  return e.height() > kTallest ? Expr() : min(e, Magnitudes::kTooLarge);
}

}  // namespace

Magnitudes::Magnitudes(const Stmt& body) {
  for_each_stmt(body, [&](const Stmt& s) {
    if (const auto* op = s.as<Let>()) definitions_[op->var] = op->value;
    if (const auto* op = s.as<For>()) extents_[op->var] = op->extent;
    if (const auto* op = s.as<Parallel>()) {
      for (size_t axis = 0; axis < op->vars.size(); ++axis)
        extents_[op->vars[axis]] = op->extents[axis];
    }
    if (const auto* op = s.as<Kernel>()) {
      for (size_t axis = 0; axis < op->grid.size(); ++axis)
        extents_[op->blocks[axis]] = op->grid[axis];
      extents_[op->thread] = i32(op->threads);
    }
  });
}

Expr Magnitudes::value(const Expr& e) const {
  if (!is_index_type(e.type())) return {};
  if (e.as<Variable>()) {
    const Var var = Var::from(e);
    if (definitions_.contains(var)) return value(definitions_.at(var));
    return extents_.contains(var) ? Expr() : cast(DType::I64, e);
  }
  if (e.as<IntImm>()) return cast(DType::I64, e);
  const auto* op = e.as<Binary>();
  const Expr a = op && op->op <= BinaryOp::Max ? value(op->a) : Expr();
  const Expr b = a ? value(op->b) : Expr();
  if (!b || std::max(a.height(), b.height()) > kTallest) return {};
  const Expr result = binary(op->op, a, b);
  return is_division(op->op) ? select(eq(b, 0), i64(0), result) : result;
}

Expr Magnitudes::bound(const Expr& e) const {
  if (const Expr exact = value(e)) return capped(unary(UnaryOp::Abs, exact));
  if (!is_index_type(e.type())) return e.dtype() == DType::Bool ? i64(1) : Expr();
  if (e.as<Variable>()) {
    const Var var = Var::from(e);
    return bound(extents_.contains(var) ? extents_.at(var) : definitions_.at(var));
  }
  if (const auto* op = e.as<Cast>()) return bound(op->value);
  const auto* choice = e.as<Select>();
  const auto* op = e.as<Binary>();
  if (op && (op->op == BinaryOp::Mod || op->op == BinaryOp::TruncMod)) return bound(op->b);
  if (!choice && !(op && op->op <= BinaryOp::Max)) return {};
  const Expr a = bound(op ? op->a : choice->if_true);
  if (!a || (op && is_division(op->op))) return a;
  const Expr b = bound(op ? op->b : choice->if_false);
  if (!b) return {};
  return choice || op->op > BinaryOp::Mul ? max(a, b)
                                          : capped(op->op == BinaryOp::Mul ? a * b : a + b);
}

}  // namespace tw
