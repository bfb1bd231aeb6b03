#include "lower/literals.h"

#include "ir/operators.h"
#include "ir/traverse.h"

namespace tw {
namespace {

class Widener final : public Mutator {
 public:
  using Mutator::mutate;
  Expr mutate(const Expr& original) override {
    Expr e = mutate_children(original);
    const Expr wide =
        e.as<Cast>() && e.dtype() == DType::F64 ? untyped(e.as<Cast>()->value) : Expr();
    return wide ? wide : e;
  }

  Stmt mutate(const Stmt& original) override {
    Stmt s = mutate_children(original);
    const auto* let = s.as<Let>();
    const Expr wide = let ? untyped(let->value) : Expr();
    if (!wide) return s;
    const Var twin = twins_[let->var] = Var(let->var.name(), DType::F64);
    return block({s, {s.loc(), Let{twin, wide}}});
  }

 private:
  /// `e` in float64, if it has a literal and no float of a stated type.
  Expr untyped(const Expr& e) {
    has_literal_ = false;
    const Expr wide = e.dtype() == DType::F32 ? in_float64(e) : Expr();
    return has_literal_ ? wide : Expr();
  }

  Expr in_float64(const Expr& e) {
    if (const auto* number = e.as<FloatImm>()) {
      has_literal_ |= number->literal.has_value();
      return cast(DType::F64, e);
    }
    if (e.as<Variable>() && twins_.contains(Var::from(e))) {
      has_literal_ = true;
      return twins_.at(Var::from(e));
    }
    if (const auto* op = e.as<Cast>())
      return is_float(op->value.dtype()) ? Expr() : cast(DType::F64, op->value);
    if (const auto* op = e.as<Unary>()) {
      const Expr value = in_float64(op->value);
      return value ? unary(op->op, value) : value;
    }
    const auto* op = e.as<Binary>();
    const auto* choice = e.as<Select>();
    if (!op && !choice) return {};
    const Expr a = in_float64(op ? op->a : choice->if_true);
    const Expr b = a ? in_float64(op ? op->b : choice->if_false) : a;
    return !b ? b : op ? binary(op->op, a, b) : select(choice->condition, a, b);
  }

  std::map<Var, Var> twins_;
  bool has_literal_ = false;
};

}  // namespace

Stmt widen_literals(const Stmt& body) { return Widener().mutate(body); }

}  // namespace tw
