#include "lower/arithmetic.h"

#include <bit>

#include "ir/operators.h"
#include "ir/traverse.h"
#include "support/integer.h"

namespace tw {
namespace {

bool has_16_bits(DType type) { return type == DType::F16 || type == DType::BF16; }

Expr widen(const Expr& e) {
  // The magnitude of a 16-bit float is one too, and need not be rounded to that on the way.
  const auto* rounded = has_16_bits(e.dtype()) ? e.as<Cast>() : nullptr;
  const auto* op = rounded ? rounded->value.as<Unary>() : nullptr;
  const auto* operand = op && op->op == UnaryOp::Abs ? op->value.as<Cast>() : nullptr;
  if (operand && operand->value.type() == e.type()) return rounded->value;
  return is_narrow_float(e.dtype()) ? cast(DType::F32, e) : e;
}

/// A float64 as a float32 whose last bit says whether any were lost. Rounding that once more, to a
/// narrower type, is as good as rounding the float64.
Expr rounded_to_odd(const Expr& value) {
  const Expr near = cast(DType::F32, value);
  const Expr back = cast(DType::F64, near);
  const Expr overshoots = lt(unary(UnaryOp::Abs, value), unary(UnaryOp::Abs, back));
  const Expr toward_zero = bitcast(DType::U32, near) - cast(DType::U32, overshoots);
  return bitcast(DType::F32, either(toward_zero, cast(DType::U32, ne(back, value))));
}

Expr convert(DType to, const Expr& e) {
  if (is_narrow_float(to))
    return cast(to, e.dtype() == DType::F64 ? rounded_to_odd(e) : cast(DType::F32, widen(e)));
  if (is_float(e.dtype()) && is_integer(to) && bytes(to) < 4)
    return cast(to, cast(DType::I32, widen(e)));
  return cast(to, widen(e));
}

/// What `pair_conversions` makes, a GPU does as it stands.
bool is_pair_instruction(const Expr& e) {
  if (e.type().lanes != 2 || !has_16_bits(e.dtype())) return false;
  const auto* op = e.as<Cast>();
  return !op || (e.dtype() == DType::F16 && is_float8(op->value.dtype()));
}

bool may_be_zero(const Expr& e, const Facts& facts) {
  return as_int(e) ? is_int(e, 0) : facts.range(e).min <= 0 && facts.range(e).max >= 0;
}

/// A processor may trap over the one quotient that overflows.
Expr safe_divisor(const Binary& op, const Facts& facts) {
  const Interval divisor = facts.range(op.b);
  const int64_t lowest = Interval::of(op.a.dtype()).min;
  if (!is_signed(op.a.dtype()) || divisor.min >= 0 || divisor.max < -1 ||
      facts.range(op.a).min > lowest)
    return op.b;
  return select(both(eq(op.b, -1), eq(op.a, lowest)), constant(op.b.type(), 1), op.b);
}

Expr floor_division(const Binary& op, const Facts& facts) {
  const bool divides = op.op == BinaryOp::Div;
  if (const int64_t b = as_int(op.b).value_or(0); is_power_of_two(b)) {
    return divides ? binary(BinaryOp::Shr, op.a, std::countr_zero(static_cast<uint64_t>(b)))
                   : binary(BinaryOp::And, op.a, b - 1);
  }
  const Expr quotient = binary(BinaryOp::TruncDiv, op.a, op.b);
  const Expr rest = binary(BinaryOp::TruncMod, op.a, op.b);
  const bool positive_divisor = facts.range(op.b).min >= 0;
  if (!is_signed(op.a.dtype()) || (positive_divisor && facts.range(op.a).min >= 0)) {
    return divides ? quotient : rest;
  }
  const Expr rounded_up = positive_divisor ? lt(rest, 0) : both(ne(rest, 0), lt(rest ^ op.b, 0));
  return divides ? quotient - cast(op.a.dtype(), rounded_up)
                 : rest + select(rounded_up, op.b, constant(op.b.type(), 0));
}

}  // namespace

Stmt lower_arithmetic(const Stmt& body, const Facts& facts) {
  return rewrite_exprs(body, [&](const Expr& e) {
    if (is_pair_instruction(e)) return e;
    if (const auto* op = e.as<Cast>()) return convert(e.dtype(), op->value);
    if (const auto* op = e.as<Unary>(); op && is_narrow_float(e.dtype())) {
      return cast(e.dtype(), unary(op->op, widen(op->value)));
    }
    const auto* op = e.as<Binary>();
    if (!op) return e;
    const DType dtype = op->a.dtype();
    if (is_narrow_float(dtype)) return cast(e.dtype(), binary(op->op, widen(op->a), widen(op->b)));
    if (dtype == DType::Bool && op->op <= BinaryOp::Mul) {
      return ne(binary(op->op, cast(DType::I32, op->a), cast(DType::I32, op->b)), 0);
    }
    if (is_float(dtype) || !is_division(op->op)) return e;
    const Binary safe{op->op, op->a, safe_divisor(*op, facts)};
    const bool floors = op->op == BinaryOp::Div || op->op == BinaryOp::Mod;
    const Expr result = floors ? floor_division(safe, facts) : binary(safe.op, safe.a, safe.b);
    return may_be_zero(op->b, facts) ? select(eq(op->b, 0), constant(e.type(), 0), result) : result;
  });
}

}  // namespace tw
