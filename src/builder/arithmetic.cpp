#include "builder/arithmetic.h"

#include <algorithm>
#include <array>
#include <bit>
#include <cmath>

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
  if (const auto n = as_int(value); n && is_signed(value.dtype()))
    return float_literal(static_cast<double>(*n));
  return is_float(value.dtype()) ? value : cast(DType::F32, value);
}

/// An exponent is only a way to store a float32, and an int4 to store an int8.
DType computable(DType type) {
  return type == DType::E8M0 ? DType::F32 : type == DType::I4 ? DType::I8 : type;
}

DType operand_type(BinaryOp op, DType a, DType b) {
  const DType type = computable(promote(a, b));
  if (is_float(type) && (is_division(op) || is_bitwise(op) || is_shift(op))) {
    refuse("'", op == BinaryOp::Div ? "//" : text(op), "' takes integers, but got ", a, " and ", b);
  }
  if (takes_floats(op)) return is_float(type) ? type : DType::F32;
  const bool suits_bools = is_bitwise(op) || op == BinaryOp::Eq || op == BinaryOp::Ne;
  return type == DType::Bool && !suits_bools ? DType::I32 : type;
}

/// The type in which two values meet: `type`, unless one is an integer constant that it cannot
/// come near.
DType roomy(DType type, const Expr& a, const Expr& b) {
  const auto outgrows = [&](const Expr& e) {
    // The 16-bit floats have infinity after their largest, and the others stop at it.
    const double largest = decode_float(type, encode_float(type, HUGE_VAL) - (bytes(type) - 1));
    return std::abs(static_cast<double>(as_int(e).value_or(0))) > largest;
  };
  return is_narrow_float(type) && a.dtype() != b.dtype() && (outgrows(a) || outgrows(b))
             ? DType::F32
             : type;
}

/// An integer is not rounded to a narrow float before it is used; only the result is.
Expr float_operation(BinaryOp op, DType type, const Expr& a, const Expr& b) {
  const auto is_rounded = [&](const Expr& e) {
    if (!is_integer(e.dtype())) return false;
    const Expr narrow = cast(type, e);
    return !narrow.as<FloatImm>() ||
           narrow.as<FloatImm>()->value != static_cast<double>(*as_int(e));
  };
  if (!is_narrow_float(type) || !(is_rounded(a) || is_rounded(b)))
    return binary(op, cast(type, a), cast(type, b));
  const Expr wide = binary(op, cast(DType::F32, a), cast(DType::F32, b));
  return is_comparison(op) ? wide : cast(roomy(type, a, b), wide);
}

DType signed_like(DType type) {
  return std::array{DType::I8, DType::I16, DType::I32,
                    DType::I64}[std::countr_zero(static_cast<unsigned>(bytes(type)))];
}

/// `op` where the type is unsigned, and an operand may be negative. Sums, products and bits are the
/// same either way, but order and quotients are not.
Expr mixed_operation(BinaryOp op, DType type, const Expr& a, const Expr& b) {
  const Expr& number = is_signed(a.dtype()) ? a : b;
  const bool orders = is_comparison(op) || op == BinaryOp::Min || op == BinaryOp::Max;
  if (!orders && !is_division(op)) return {};
  const bool leads = number.same_as(a);
  // A result that lies between the signed operand and zero is signed too.
  const bool is_small = op == BinaryOp::Min || (leads && is_division(op) && op != BinaryOp::Mod);
  const DType wide = bytes(type) < 4 ? DType::I32 : DType::I64;
  const Expr usual = binary(op, cast(type, a), cast(type, b));
  const auto or_if_negative = [&](const Expr& other) {
    const DType result = is_small ? signed_like(type) : usual.dtype();
    return select(lt(number, 0), cast(result, other), cast(result, usual));
  };
  if (type != DType::U64) {
    const Expr result = binary(op, cast(wide, a), cast(wide, b));
    return is_comparison(op) || as_int(number) ? result : or_if_negative(result);
  }
  if (!orders && as_int(number))
    refuse("a uint64 and the negative number ", number, " have no common type; cast one");
  if (!orders) return {};
  return or_if_negative(op == BinaryOp::Min   ? number
                        : op == BinaryOp::Max ? (leads ? b : a)
                        : op >= BinaryOp::Lt  ? boolean(leads)
                                              : boolean(op == BinaryOp::Ne));
}

/// As in NumPy, a shift by the whole width or more, or by less than nothing, leaves only the sign.
Expr shifted(BinaryOp op, const Expr& value, const Expr& amount) {
  const DType type = value.dtype();
  const Expr count = as_index(amount, "a shift");
  const Expr sign = op == BinaryOp::Shr && is_signed(type) ? binary(op, value, bits(type) - 1)
                                                           : constant(type, 0);
  return select(both(le(0, count), lt(count, bits(type))), binary(op, value, cast(type, amount)),
                sign);
}

bool may_be_negative(const Expr& e) { return is_signed(e.dtype()) && as_int(e).value_or(-1) < 0; }

}  // namespace

DType promote(DType a, DType b) {
  if (a != b && is_float8(a) && is_float8(b))
    refuse(a, " and ", b, " have no common type; cast one");
  if (a == b) return a;
  return computable(rank(computable(a)) >= rank(computable(b)) ? a : b);
}

Expr apply(BinaryOp op, const Expr& a, const Expr& b) {
  const DType type = operand_type(op, a.dtype(), b.dtype());
  if (is_division(op) && is_int(b, 0)) refuse("division of ", a, " by zero");
  if (const auto n = as_int(b); n && is_shift(op) && (*n < 0 || *n >= bits(type))) {
    refuse("a value of type ", type, " cannot be shifted by ", *n, " bits");
  }
  if (is_float(type)) return within_limit(float_operation(op, type, a, b));
  if (op == BinaryOp::Shr && is_unsigned(type) && may_be_negative(a))
    return within_limit(shifted(op, cast(signed_like(type), a), b));
  if (is_shift(op) && !as_int(b)) return within_limit(shifted(op, cast(type, a), b));
  if (is_unsigned(type) && (may_be_negative(a) || may_be_negative(b))) {
    if (const Expr result = mixed_operation(op, type, a, b)) return within_limit(result);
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
  if (is_float(type)) return unary(op, cast(computable(type), value));
  if (op == UnaryOp::Neg) return unary(op, type == DType::Bool ? cast(DType::I32, value) : value);
  if (op == UnaryOp::Abs) return unary(op, value);
  return op <= UnaryOp::Round ? value : unary(op, as_float(value));
}

Expr apply(RoundedOp op, Rounding rounding, std::vector<Expr> operands) {
  const bool has_type = std::ranges::any_of(operands, [](const Expr& e) {
    return is_float(e.dtype()) && !(e.as<FloatImm>() && e.as<FloatImm>()->literal);
  });
  DType type = has_type ? DType::Bool : DType::F32;
  for (const Expr& e : operands) {
    if (!e.as<FloatImm>() || !e.as<FloatImm>()->literal) type = promote(type, e.dtype());
  }
  type = computable(type);
  if (is_narrow_float(type) && rounding != Rounding::Nearest && rounding != Rounding::Roughly)
    refuse("only float32 and float64 can be rounded by '", rounding, "', not ", type);
  // Any other operation on narrow floats rounds by way of float32 as it would at once.
  const bool stays = op == RoundedOp::Fma && bytes(type) == 2;
  for (Expr& e : operands)
    e = cast(is_narrow_float(type) && !stays ? DType::F32 : type, cast(type, e));
  if (type == DType::F64 && (rounding == Rounding::Roughly || op == RoundedOp::Rsqrt))
    return within_limit(unrounded({op, rounding, operands}));
  return within_limit(cast(type, rounded(op, rounding, std::move(operands))));
}

Expr divide(const Expr& a, const Expr& b) {
  const DType type = computable(promote(a.dtype(), b.dtype()));
  if (!is_float(type)) {
    refuse("'/' needs a float on one side, but got ", a.dtype(), " and ", b.dtype(),
           "; use '//' to divide integers");
  }
  return within_limit(float_operation(BinaryOp::Div, type, a, b));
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
  if (as_int(y) > 0 && is_signed(type) && bytes(type) >= 4) return (x + (y - 1)) / y;
  // The usual form is wrong for a negative divisor, and would wrap in another type.
  const Expr quotient = apply(BinaryOp::Div, a, b);
  return quotient + cast(quotient.dtype(), ne(apply(BinaryOp::Mod, a, b), 0));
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
  const DType type = roomy(promote(if_true.dtype(), if_false.dtype()), if_true, if_false);
  return within_limit(select(truth(condition), cast(type, if_true), cast(type, if_false)));
}

Expr reinterpret(DType to, const Expr& value) {
  if (bytes(to) != bytes(value.dtype())) {
    refuse("cannot reinterpret ", value.dtype(), " as ", to, ": their widths differ");
  }
  return to == DType::Bool ? truth(value) : bitcast(to, value);
}

Expr truth(const Expr& value) {
  return value.dtype() == DType::Bool ? value : ne(cast(computable(value.dtype()), value), 0);
}

Expr as_index(const Expr& value, std::string_view what) {
  const DType type = value.dtype();
  if (is_float(type)) refuse(what, " must be an integer, but ", value, " is a ", type);
  const auto n = as_int(value);
  const bool fits = n ? wrap(DType::I32, *n) == *n : type == DType::I32 || bytes(type) < 4;
  return cast(fits ? DType::I32 : DType::I64, value);
}

}  // namespace tw::language
