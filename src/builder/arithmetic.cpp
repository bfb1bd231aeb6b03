#include "builder/arithmetic.h"

#include "support/error.h"

namespace tw::language {
namespace {

template <class... Parts>
[[noreturn]] void refuse(const Parts&... parts) {
  throw CompileError(SourceLoc(), parts...);
}

/// Of two types, the one with the higher rank wins.
int rank(DType t) {
  if (t == DType::Bool) return 0;
  if (is_integer(t)) return 2 * bytes(t) + (is_unsigned(t) ? 1 : 0);
  return t == DType::E2M1 ? 98 : is_float8(t) ? 99 : t == DType::BF16 ? 100 : 100 + bytes(t);
}

/// Passes recurse over expressions, and so does the compiler after them.
Expr within_limit(Expr e) {
  constexpr int kTallest = 2000;
  if (e.height() <= kTallest) return e;
  refuse("this expression is more than ", kTallest,
         " operations deep; compute it in a loop, with T.alloc_var");
}

bool is_bitwise(BinaryOp op) { return op >= BinaryOp::And && op <= BinaryOp::Xor; }
bool is_shift(BinaryOp op) { return op == BinaryOp::Shl || op == BinaryOp::Shr; }

Expr as_float(const Expr& value) {
  return is_float(value.dtype()) ? value : cast(DType::F32, value);
}

DType operand_type(BinaryOp op, DType a, DType b) {
  const DType type = promote(a, b);
  if (is_float(type) && (is_division(op) || is_bitwise(op) || is_shift(op))) {
    refuse("'", op == BinaryOp::Div ? "//" : text(op), "' takes integers, but got ", a, " and ", b);
  }
  if (op == BinaryOp::Pow || op == BinaryOp::CopySign) return is_float(type) ? type : DType::F32;
  const bool suits_bools = is_bitwise(op) || op == BinaryOp::Eq || op == BinaryOp::Ne;
  return type == DType::Bool && !suits_bools ? DType::I32 : type;
}

}  // namespace

DType promote(DType a, DType b) {
  if (a != b && is_float8(a) && is_float8(b))
    refuse(a, " and ", b, " have no common type; cast one");
  return rank(a) >= rank(b) ? a : b;
}

Expr apply(BinaryOp op, const Expr& a, const Expr& b) {
  const DType type = operand_type(op, a.dtype(), b.dtype());
  if (is_division(op) && is_int(b, 0)) refuse("division of ", a, " by zero");
  if (const auto n = as_int(b); n && is_shift(op) && (*n < 0 || *n >= bits(type))) {
    refuse("a value of type ", type, " cannot be shifted by ", *n, " bits");
  }
  return within_limit(binary(op, cast(type, a), cast(type, b)));
}

Expr apply(UnaryOp op, const Expr& value) {
  const DType type = within_limit(value).dtype();
  if (op == UnaryOp::Not) {
    if (is_float(type)) refuse("'~' takes an integer or a bool, but got ", type);
    return unary(op, value);
  }
  if (op == UnaryOp::Popcount) {
    if (!is_integer(type)) refuse("T.popcount takes an integer, but got ", type);
    const Expr bits = bitcast(unsigned_like(type), value);
    return cast(type, unary(op, bytes(type) < 4 ? cast(DType::U32, bits) : bits));
  }
  if (is_float(type)) return unary(op, value);
  if (op == UnaryOp::Neg) return unary(op, type == DType::Bool ? cast(DType::I32, value) : value);
  if (op == UnaryOp::Abs) return is_signed(type) ? unary(op, value) : value;
  return op <= UnaryOp::Round ? value : unary(op, as_float(value));
}

Expr divide(const Expr& a, const Expr& b) {
  const DType type = promote(a.dtype(), b.dtype());
  if (!is_float(type)) {
    refuse("'/' needs a float on one side, but got ", a.dtype(), " and ", b.dtype(),
           "; use '//' to divide integers");
  }
  return within_limit(cast(type, a) / cast(type, b));
}

Expr logical(BinaryOp op, const Expr& a, const Expr& b) {
  if (a.dtype() != DType::Bool || b.dtype() != DType::Bool) {
    refuse("'", op == BinaryOp::And ? "and" : "or", "' takes bools at run time, but got ",
           a.dtype(), " and ", b.dtype(), "; compare with zero first");
  }
  return within_limit(binary(op, a, b));
}

Expr ceiling_divide(const Expr& a, const Expr& b) {
  const DType type = operand_type(BinaryOp::Div, a.dtype(), b.dtype());
  const Expr x = cast(type, a);
  const Expr y = cast(type, b);
  if (is_int(y, 0)) refuse("division of ", a, " by zero");
  if (as_int(y) > 0 && bytes(type) >= 4) return (x + (y - 1)) / y;
  // The usual form is wrong for a negative divisor, and would wrap in a narrow type.
  return x / y + cast(type, ne(x % y, 0));
}

Expr power(const Expr& base, const Expr& exponent) {
  constexpr int64_t kMostProducts = 64;
  if (const auto n = as_int(exponent); n && *n >= 0 && *n <= kMostProducts) {
    Expr result = *n == 0 ? constant(base.type(), 1) : base;
    for (int64_t i = 1; i < *n; ++i) result = apply(BinaryOp::Mul, result, base);
    return result;
  }
  if (!is_float(promote(base.dtype(), exponent.dtype()))) {
    refuse("a power of an integer needs a constant exponent from 0 to ", kMostProducts,
           ", but got ", exponent);
  }
  return apply(BinaryOp::Pow, base, exponent);
}

Expr choose(const Expr& condition, const Expr& if_true, const Expr& if_false) {
  const DType type = promote(if_true.dtype(), if_false.dtype());
  return within_limit(select(truth(condition), cast(type, if_true), cast(type, if_false)));
}

Expr reinterpret(DType to, const Expr& value) {
  if (bytes(to) != bytes(value.dtype())) {
    refuse("cannot reinterpret ", value.dtype(), " as ", to, ": their widths differ");
  }
  return to == DType::Bool ? truth(value) : bitcast(to, value);
}

Expr truth(const Expr& value) { return value.dtype() == DType::Bool ? value : ne(value, 0); }

Expr as_index(const Expr& value, std::string_view what) {
  const DType type = value.dtype();
  if (is_float(type)) refuse(what, " must be an integer, but ", value, " is a ", type);
  const auto n = as_int(value);
  const bool fits = n ? wrap(DType::I32, *n) == *n : type == DType::I32 || bytes(type) < 4;
  return cast(fits ? DType::I32 : DType::I64, value);
}

}  // namespace tw::language
