/// The language's arithmetic, on Values.

#include "builder/arithmetic.h"

#include <limits>

#include "api/bridge.h"

namespace tilewright {
namespace {

namespace language = tw::language;
using tw::BinaryOp;
using tw::Expr;
using tw::UnaryOp;

template <class F>
Value combine(const Operand& a, const Operand& b, F f) {
  return guarded(a.at, [&] { return published(f(internal(a.value), internal(b.value))); });
}

Value apply(BinaryOp op, const Operand& a, const Operand& b) {
  return combine(a, b, [&](const Expr& x, const Expr& y) { return language::apply(op, x, y); });
}

Value apply(UnaryOp op, const Operand& x) {
  return guarded(x.at, [&] { return published(language::apply(op, internal(x.value))); });
}

Value logical(BinaryOp op, const Operand& a, const Operand& b) {
  return combine(a, b, [&](const Expr& x, const Expr& y) {
    return language::logical(op, language::truth(x), language::truth(y));
  });
}

}  // namespace

Value operator+(const Operand& a, const Operand& b) { return apply(BinaryOp::Add, a, b); }
Value operator-(const Operand& a, const Operand& b) { return apply(BinaryOp::Sub, a, b); }
Value operator*(const Operand& a, const Operand& b) { return apply(BinaryOp::Mul, a, b); }
Value operator%(const Operand& a, const Operand& b) { return apply(BinaryOp::Mod, a, b); }
Value operator&(const Operand& a, const Operand& b) { return apply(BinaryOp::And, a, b); }
Value operator|(const Operand& a, const Operand& b) { return apply(BinaryOp::Or, a, b); }
Value operator^(const Operand& a, const Operand& b) { return apply(BinaryOp::Xor, a, b); }
Value operator<<(const Operand& a, const Operand& b) { return apply(BinaryOp::Shl, a, b); }
Value operator>>(const Operand& a, const Operand& b) { return apply(BinaryOp::Shr, a, b); }
Value operator==(const Operand& a, const Operand& b) { return apply(BinaryOp::Eq, a, b); }
Value operator!=(const Operand& a, const Operand& b) { return apply(BinaryOp::Ne, a, b); }
Value operator<(const Operand& a, const Operand& b) { return apply(BinaryOp::Lt, a, b); }
Value operator<=(const Operand& a, const Operand& b) { return apply(BinaryOp::Le, a, b); }
Value operator>(const Operand& a, const Operand& b) { return apply(BinaryOp::Lt, b, a); }
Value operator>=(const Operand& a, const Operand& b) { return apply(BinaryOp::Le, b, a); }
Value operator&&(const Operand& a, const Operand& b) { return logical(BinaryOp::And, a, b); }
Value operator||(const Operand& a, const Operand& b) { return logical(BinaryOp::Or, a, b); }
Value operator-(const Operand& x) { return apply(UnaryOp::Neg, x); }
Value operator~(const Operand& x) { return apply(UnaryOp::Not, x); }

Value operator!(const Operand& x) {
  return guarded(x.at, [&] { return published(tw::negation(language::truth(internal(x.value)))); });
}

Value operator/(const Operand& a, const Operand& b) {
  return combine(a, b, [](const Expr& x, const Expr& y) {
    return tw::is_float(x.dtype()) || tw::is_float(y.dtype())
               ? language::divide(x, y)
               : language::apply(BinaryOp::Div, x, y);
  });
}

Value select(const Operand& condition, const Operand& if_true, const Operand& if_false) {
  return guarded(condition.at, [&] {
    const Value& a = if_true.value;
    const Value& b = if_false.value;
    if (a.size() != b.size())
      throw tw::CompileError({}, "the arms of a select have ", a.size(), " and ", b.size(),
                             " parts");
    std::vector<Expr> parts;
    for (int i = 0; i < a.size(); ++i) {
      parts.push_back(language::choose(internal(condition.value), internal(a[i]), internal(b[i])));
    }
    return tuple_of(parts);
  });
}

Value cast(DType to, const Operand& x) {
  return guarded(x.at, [&] { return published(internal(x.value, internal(to))); });
}

Value reinterpret(DType to, const Operand& x) {
  return guarded(x.at,
                 [&] { return published(language::reinterpret(internal(to), internal(x.value))); });
}

Value min(const Operand& a, const Operand& b) { return apply(BinaryOp::Min, a, b); }
Value max(const Operand& a, const Operand& b) { return apply(BinaryOp::Max, a, b); }
Value ceildiv(const Operand& a, const Operand& b) {
  return combine(a, b, language::ceiling_divide);
}

Value pow(const Operand& base, const Operand& exponent) {
  return combine(base, exponent, language::power);
}

Value copysign(const Operand& magnitude, const Operand& sign) {
  return apply(BinaryOp::CopySign, magnitude, sign);
}

Value abs(const Operand& x) { return apply(UnaryOp::Abs, x); }
Value popcount(const Operand& x) { return apply(UnaryOp::Popcount, x); }
Value floor(const Operand& x) { return apply(UnaryOp::Floor, x); }
Value ceil(const Operand& x) { return apply(UnaryOp::Ceil, x); }
Value trunc(const Operand& x) { return apply(UnaryOp::Trunc, x); }
Value nearbyint(const Operand& x) { return apply(UnaryOp::Round, x); }
Value sqrt(const Operand& x) { return apply(UnaryOp::Sqrt, x); }
Value rsqrt(const Operand& x) { return apply(UnaryOp::Rsqrt, x); }
Value exp(const Operand& x) { return apply(UnaryOp::Exp, x); }
Value exp2(const Operand& x) { return apply(UnaryOp::Exp2, x); }
Value log(const Operand& x) { return apply(UnaryOp::Log, x); }
Value log2(const Operand& x) { return apply(UnaryOp::Log2, x); }
Value log1p(const Operand& x) { return apply(UnaryOp::Log1p, x); }
Value sin(const Operand& x) { return apply(UnaryOp::Sin, x); }
Value cos(const Operand& x) { return apply(UnaryOp::Cos, x); }
Value tanh(const Operand& x) { return apply(UnaryOp::Tanh, x); }
Value erf(const Operand& x) { return apply(UnaryOp::Erf, x); }
Value isnan(const Operand& x) { return x != x; }
Value isfinite(const Operand& x) {
  return Operand(abs(x), x.at) < std::numeric_limits<double>::infinity();
}

}  // namespace tilewright
