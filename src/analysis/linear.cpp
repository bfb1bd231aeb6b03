#include "analysis/linear.h"

#include "ir/traverse.h"

namespace tw {
namespace {

/// `sum + a * b`, if it and its negation fit `type`.
std::optional<int64_t> multiply_add(DType type, int64_t sum, int64_t a, int64_t b) {
  int64_t result = 0;
  if (__builtin_mul_overflow(a, b, &result) || __builtin_add_overflow(result, sum, &result) ||
      result == INT64_MIN || wrap(type, result) != result || wrap(type, -result) != -result) {
    return std::nullopt;
  }
  return result;
}

}  // namespace

Linear Linear::of(const Expr& e) {
  Linear sum{e.dtype()};
  sum.add(e, 1);
  return sum.overflowed ? Linear{e.dtype(), 0, {{e, 1}}} : sum;
}

void Linear::add(const Expr& e, int64_t factor) {
  const auto checked = [&](int64_t sum, int64_t a, int64_t b) {
    const auto result = multiply_add(type, sum, a, b);
    overflowed |= !result;
    return result.value_or(0);
  };
  if (const auto value = as_int(e)) {
    offset = checked(offset, *value, factor);
    return;
  }
  if (const auto* op = e.as<Binary>()) {
    if (op->op == BinaryOp::Add || op->op == BinaryOp::Sub) {
      add(op->a, factor);
      return add(op->b, op->op == BinaryOp::Add ? factor : -factor);
    }
    if (op->op == BinaryOp::Mul) {
      if (const auto b = as_int(op->b)) return add(op->a, checked(0, factor, *b));
      if (const auto a = as_int(op->a)) return add(op->b, checked(0, factor, *a));
    }
  }
  if (const auto* op = e.as<Unary>(); op && op->op == UnaryOp::Neg) return add(op->value, -factor);
  const auto term = terms.try_emplace(e, 0).first;
  term->second = checked(term->second, factor, 1);
  if (term->second == 0) terms.erase(term);
}

int64_t Linear::coefficient(const Expr& term) const {
  const auto found = terms.find(term);
  return found == terms.end() ? 0 : found->second;
}

Expr Linear::expr() const {
  Expr sum = constant(type, 0);
  for (const auto& [term, factor] : terms) {
    if (factor > 0) sum = sum + term * factor;
  }
  const bool offset_leads = is_int(sum, 0);
  if (offset_leads) sum = constant(type, offset);
  for (const auto& [term, factor] : terms) {
    if (factor < 0) sum = sum - term * -factor;
  }
  if (offset_leads) return sum;
  return offset < 0 ? sum - -offset : sum + offset;
}

Expr without_unit_term(const Expr& e, const Var& var) {
  if (!is_index_type(e.type())) return {};
  if (const auto* widened = e.as<Cast>(); widened && e.dtype() == DType::I64) {
    const Expr rest = without_unit_term(widened->value, var);
    return rest ? cast(e.dtype(), rest) : rest;
  }
  Linear sum = Linear::of(e);
  Expr carrier;
  for (const auto& [term, factor] : sum.terms) {
    if (!uses(term, var)) continue;
    if (carrier || factor != 1) return {};
    carrier = term;
  }
  if (!carrier) return {};
  sum.add(carrier, -1);
  if (carrier.same_as(var)) return sum.expr();
  const Expr rest =
      carrier.as<Cast>() && !carrier.same_as(e) ? without_unit_term(carrier, var) : Expr();
  return rest ? sum.expr() + rest : rest;
}

}  // namespace tw
