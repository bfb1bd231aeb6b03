#include "analysis/derivative.h"

#include <numbers>

#include "ir/operators.h"

namespace tw {
namespace {

bool is(const Expr& e, double value) {
  return e.as<FloatImm>() && e.as<FloatImm>()->value == value;
}

Expr like(const Expr& e, double value) { return float_constant(e.type(), value); }

/// Zero stays zero beside an infinity. Constant factors move to the right, where they meet.
Expr times(const Expr& a, const Expr& b) {
  if (is(a, 0) || is(b, 1)) return a;
  if (is(b, 0) || is(a, 1)) return b;
  if (a.as<FloatImm>() && b.as<FloatImm>())
    return like(a, a.as<FloatImm>()->value * b.as<FloatImm>()->value);
  if (a.as<FloatImm>()) return times(b, a);
  const auto* product = a.as<Binary>();
  if (product && product->op == BinaryOp::Mul && product->b.as<FloatImm>() && b.as<FloatImm>())
    return times(product->a, times(product->b, b));
  return a * b;
}

Expr plus(const Expr& a, const Expr& b) { return is(a, 0) ? b : is(b, 0) ? a : a + b; }

Expr choose(const Expr& condition, const Expr& a, const Expr& b) {
  return equal(a, b) ? a : select(condition, a, b);
}

Expr sign(const Expr& x) {
  const Expr zero = like(x, 0);
  return select(lt(zero, x), like(x, 1), select(lt(x, zero), like(x, -1), zero));
}

/// Of `y = op(x)`.
Expr slope(UnaryOp op, const Expr& x, const Expr& y) {
  using enum UnaryOp;
  using namespace std::numbers;
  const Expr one = like(x, 1);
  switch (op) {
    case Neg: return like(x, -1);
    case Abs: return sign(x);
    case Sqrt: return like(x, 0.5) / y;
    case Rsqrt: return y / x * like(x, -0.5);
    case Exp: return y;
    case Exp2: return y * like(x, ln2);
    case Exp10: return y * like(x, ln10);
    case Log: return one / x;
    case Log2: return like(x, log2e) / x;
    case Log10: return like(x, log10e) / x;
    case Log1p: return one / (one + x);
    case Sin: return unary(Cos, x);
    case Cos: return unary(Neg, unary(Sin, x));
    case Tan: return one + y * y;
    case Asin: return unary(Rsqrt, one - x * x);
    case Acos: return unary(Neg, unary(Rsqrt, one - x * x));
    case Atan: return one / (one + x * x);
    case Sinh: return unary(Cosh, x);
    case Cosh: return unary(Sinh, x);
    case Tanh: return one - y * y;
    case Asinh: return unary(Rsqrt, x * x + one);
    case Acosh: return unary(Rsqrt, x * x - one);
    case Atanh: return one / (one - x * x);
    case Erf: return unary(Exp, unary(Neg, x * x)) * like(x, 2 * inv_sqrtpi);
    default: return like(x, 0);
  }
}

/// Of `y = op(a, b)`, by each operand.
std::pair<Expr, Expr> slopes(BinaryOp op, const Expr& a, const Expr& b, const Expr& y) {
  using enum BinaryOp;
  const Expr zero = like(a, 0), one = like(a, 1);
  const auto if_less = [&](const Expr& p, const Expr& q) {
    return select(lt(p, q), one, select(eq(p, q), like(a, 0.5), zero));
  };
  switch (op) {
    case Add: return {one, one};
    case Sub: return {one, like(a, -1)};
    case Mul: return {b, a};
    case Div: return {one / b, unary(UnaryOp::Neg, y / b)};
    case Min: return {if_less(a, b), if_less(b, a)};
    case Max: return {if_less(b, a), if_less(a, b)};
    case Pow:
      return {select(eq(b, zero), zero, b * binary(Pow, a, b - one)),
              select(eq(a, zero), zero, y * unary(UnaryOp::Log, a))};
    case Atan2: return {b / (a * a + b * b), unary(UnaryOp::Neg, a) / (a * a + b * b)};
    case Hypot: return {a / y, b / y};
    case Fmod: return {one, unary(UnaryOp::Neg, unary(UnaryOp::Trunc, a / b))};
    case Ldexp: return {binary(Ldexp, one, b), zero};
    case CopySign: return {sign(a) * sign(y), zero};
    default: return {zero, zero};
  }
}

}  // namespace

Expr derivative(const Expr& e, const Expr& x) {
  if (equal(e, x)) return like(e, 1);
  if (const auto* op = e.as<Cast>(); op && is_float(op->value.dtype()))
    return cast(e.dtype(), derivative(op->value, x));
  if (const auto* op = e.as<Unary>())
    return times(slope(op->op, op->value, e), derivative(op->value, x));
  if (const auto* op = e.as<Binary>()) {
    const auto [by_a, by_b] = slopes(op->op, op->a, op->b, e);
    return plus(times(derivative(op->a, x), by_a), times(derivative(op->b, x), by_b));
  }
  if (const auto* op = e.as<Select>())
    return choose(op->condition, derivative(op->if_true, x), derivative(op->if_false, x));
  if (const auto* op = e.as<Rounded>()) return derivative(unrounded(*op), x);
  return like(e, 0);
}

}  // namespace tw
