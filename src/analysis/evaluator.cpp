#include "analysis/evaluator.h"

#include "ir/operators.h"
#include "ir/traverse.h"

namespace tw {

Evaluator::Evaluator(const Stmt& root) {
  for_each<Let>(root, [&](const Let& op) { definitions_[op.var.id()] = op.value; });
}

Expr Evaluator::definition(const Expr& e) const {
  const auto found = definitions_.find(e.id());
  return found == definitions_.end() ? Expr() : found->second;
}

Evaluator::Number Evaluator::operator()(const Expr& e) {
  constexpr int kMostSteps = 1000;
  steps_left_ = kMostSteps;
  return evaluate(e);
}

Evaluator::Number Evaluator::evaluate(const Expr& e) {
  if (--steps_left_ < 0 || is_float(e.dtype())) return {};
  if (const auto* op = e.as<IntImm>()) return op->value;
  if (const auto* op = e.as<Binary>()) {
    const Number a = evaluate(op->a);
    if (a && e.dtype() == DType::Bool && op->op == (*a != 0 ? BinaryOp::Or : BinaryOp::And))
      return a;
    const Number b = a ? evaluate(op->b) : a;
    return b ? tw::evaluate(op->op, op->a.dtype(), *a, *b) : b;
  }
  if (e.as<Variable>()) {
    if (const auto found = values_.find(e.id()); found != values_.end()) return found->second;
    const Expr value = definition(e);
    return value ? evaluate(value) : guess(e);
  }
  if (const auto* op = e.as<Select>()) {
    const Number condition = evaluate(op->condition);
    return condition ? evaluate(*condition != 0 ? op->if_true : op->if_false) : condition;
  }
  if (const auto* op = e.as<Unary>()) {
    const Number value = evaluate(op->value);
    return value ? as_int(unary(op->op, constant(e.type(), *value))) : value;
  }
  if (e.as<Cast>() || e.as<Bitcast>()) {
    const Number value = evaluate(e.as<Cast>() ? e.as<Cast>()->value : e.as<Bitcast>()->value);
    return value ? wrap(e.dtype(), *value) : value;
  }
  return guess(e);
}

}  // namespace tw
