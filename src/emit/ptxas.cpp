#include "emit/ptxas.h"

#include <set>
#include <utility>

#include "ir/operators.h"
#include "ir/traverse.h"

namespace tw {
namespace {

bool is_short_integer(Type type) {
  return type.lanes == 1 && is_integer(type.element) && bytes(type.element) <= 4;
}

bool tests_sign(const Expr& condition) {
  return any_expr(condition, [](const Expr& e) {
    const auto* op = e.as<Binary>();
    const auto is_near_zero = [](const Expr& x) { return as_int(x) >= -1 && as_int(x) <= 1; };
    return op && (op->op == BinaryOp::Lt || op->op == BinaryOp::Le) &&
           (is_near_zero(op->a) || is_near_zero(op->b));
  });
}

/// The integers that the compiler may find to be `max(x, 0)`, and all that is passed on from those.
class Suspects {
 public:
  explicit Suspects(const Stmt& body) {
    for_each<If>(body, [&](const If& branch) {
      if (!tests_sign(branch.condition)) return;
      for (const Stmt& s : statements(block({branch.then_body, branch.else_body}))) {
        if (const auto* op = s.as<Store>(); op && is_int(op->value, 0)) add(op->buffer);
      }
    });
    for (size_t known = SIZE_MAX; std::exchange(known, names_.size()) != names_.size();) {
      for_each_stmt(body, [&](const Stmt& s) {
        if (const auto* op = s.as<Let>(); op && has(op->value)) names_.insert(op->var.id());
        if (const auto* op = s.as<Store>(); op && has(op->value)) add(op->buffer);
      });
    }
  }

  bool has(const Expr& e) const {
    if (is_float(e.dtype()) || e.dtype() == DType::Bool) return false;
    if (const auto* op = e.as<Load>()) return names_.contains(op->buffer.id());
    if (const auto* op = e.as<Cast>()) return has(op->value);
    if (const auto* op = e.as<Bitcast>()) return has(op->value);
    if (const auto* op = e.as<Unary>()) return has(op->value);
    if (const auto* op = e.as<Select>())
      return tests_sign(op->condition) || has(op->if_true) || has(op->if_false);
    const auto* op = e.as<Binary>();
    if (!op) return names_.contains(e.id());
    const bool may_clamp = (op->op == BinaryOp::Max && !as_int(op->a) && !as_int(op->b)) ||
                           (op->op == BinaryOp::Shr && as_int(op->b) == bits(e.dtype()) - 1);
    return may_clamp || has(op->a) || has(op->b);
  }

 private:
  void add(const Buffer& buffer) {
    if (buffer.in(Scope::Local)) names_.insert(buffer.id());
  }

  std::set<const void*> names_;
};

Stmt hide_clamps(const Stmt& body, const Var& zero) {
  const Suspects suspects(body);
  return rewrite_exprs(body, [&](const Expr& e) {
    const auto* op = e.as<Binary>();
    if (!op || op->a.type().lanes > 1 || !is_integer(op->a.dtype())) return e;
    const Expr hidden = cast(op->a.dtype(), zero);
    if (op->op == BinaryOp::Max && is_short_integer(e.type()) &&
        (is_int(op->a, 0) || is_int(op->b, 0)))
      return max(is_int(op->a, 0) ? op->b : op->a, hidden);
    const bool tests = op->op == BinaryOp::Eq || op->op == BinaryOp::Ne;
    return tests && (suspects.has(op->a) || suspects.has(op->b))
               ? binary(op->op, op->a, op->b ^ hidden)
               : e;
  });
}

bool may_negate(const Expr& e) {
  if (const auto* op = e.as<Binary>()) return op->op <= BinaryOp::TruncDiv;
  const Expr converted = e.as<Cast>()      ? e.as<Cast>()->value
                         : e.as<Bitcast>() ? e.as<Bitcast>()->value
                                           : Expr();
  return converted ? is_integer(converted.dtype()) && bytes(converted.dtype()) > 1
                   : e.as<Unary>() != nullptr;
}

}  // namespace

Stmt work_around_ptxas(const Stmt& body, const Var& zero) {
  return rewrite_exprs(hide_clamps(body, zero), [&](const Expr& e) {
    const bool is_zero = e.as<Cast>() && e.as<Cast>()->value.same_as(zero);
    return e.type() == DType::I16 && may_negate(e) && !is_zero ? e ^ cast(DType::I16, zero) : e;
  });
}

}  // namespace tw
