#include "ir/operators.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "support/error.h"
#include "support/float_mode.h"
#include "support/integer.h"

namespace tw {
namespace {

double round_to(DType type, double value) { return decode_float(type, encode_float(type, value)); }

/// Done in double, these round as they would in any narrower type.
Expr fold_floats(BinaryOp op, Type type, double a, double b) {
  const StandardFloats mode;
  switch (op) {
    case BinaryOp::Add: return float_constant(type, a + b);
    case BinaryOp::Sub: return float_constant(type, a - b);
    case BinaryOp::Mul: return float_constant(type, a * b);
    case BinaryOp::Div: return float_constant(type, a / b);
    case BinaryOp::Eq: return boolean(a == b);
    case BinaryOp::Ne: return boolean(a != b);
    case BinaryOp::Lt: return boolean(a < b);
    case BinaryOp::Le: return boolean(a <= b);
    default: return {};
  }
}

/// The result if one operand, an integer or a bool, makes the operation trivial.
Expr fold_identity(BinaryOp op, const Expr& a, const Expr& b) {
  const bool logical = a.dtype() == DType::Bool;
  switch (op) {
    case BinaryOp::Or:
      if (logical && is_int(a, 1)) return a;
      if (logical && is_int(b, 1)) return b;
      [[fallthrough]];
    case BinaryOp::Add:
    case BinaryOp::Xor:
      if (is_int(a, 0)) return b;
      [[fallthrough]];
    case BinaryOp::Sub:
    case BinaryOp::Shl:
    case BinaryOp::Shr: return is_int(b, 0) ? a : Expr();
    case BinaryOp::And:
    case BinaryOp::Mul: {
      const bool has_unit = logical || op == BinaryOp::Mul;
      if (is_int(a, 0) || (has_unit && is_int(b, 1))) return a;
      if (is_int(b, 0) || (has_unit && is_int(a, 1))) return b;
      return {};
    }
    case BinaryOp::Div:
    case BinaryOp::TruncDiv: return is_int(b, 1) ? a : Expr();
    case BinaryOp::Mod:
    case BinaryOp::TruncMod: return is_int(b, 1) ? constant(a.type(), 0) : Expr();
    default: return {};
  }
}

template <class T>
int order(const T& a, const T& b) {
  return a < b ? -1 : static_cast<int>(b < a);
}

int compare_lists(const std::vector<Expr>& a, const std::vector<Expr>& b) {
  if (const int c = order(a.size(), b.size())) return c;
  for (size_t i = 0; i < a.size(); ++i) {
    if (const int c = compare(a[i], b[i])) return c;
  }
  return 0;
}

template <class Access>
int compare_accesses(const Access& a, const Access& b) {
  const int c = order(a.buffer, b.buffer);
  return c != 0 ? c : compare_lists(a.indices, b.indices);
}

}  // namespace

Expr constant(Type type, int64_t value) {
  if (is_float(type.element)) return float_constant(type, static_cast<double>(value));
  return broadcast(Expr(type.element, IntImm{wrap(type.element, value)}), type.lanes);
}

Expr float_constant(Type type, double value) {
  ensure(is_float(type.element), "a float constant of type ", type);
  return broadcast(Expr(type.element, FloatImm{round_to(type.element, value)}), type.lanes);
}

Expr float_literal(double value) {
  return {DType::F32, FloatImm{round_to(DType::F32, value), value}};
}

std::vector<Expr> i32s(const std::vector<int64_t>& values) {
  std::vector<Expr> result;
  result.reserve(values.size());
  for (const int64_t value : values) result.push_back(i32(value));
  return result;
}

Expr cast(DType to, const Expr& value) {
  if (value.dtype() == to) return value;
  if (const auto n = as_int(value)) {
    // A wide integer would be rounded twice on its way through double.
    const bool exact = *n >= -(int64_t{1} << 53) && *n <= int64_t{1} << 53 &&
                       (*n >= 0 || is_signed(value.dtype()));
    if (!is_float(to) || exact) return constant(to, *n);
  }
  if (const auto* x = value.as<FloatImm>()) {
    if (is_float(to)) return float_constant(to, x->literal.value_or(x->value));
    if (to == DType::Bool) return boolean(x->value != 0);
    if (std::abs(x->value) < 0x1p62) {
      const auto whole = static_cast<int64_t>(x->value);
      if (wrap(to, whole) == whole) return constant(to, whole);
    }
  }
  return {Type(to, value.type().lanes), Cast{value}, value.height() + 1};
}

Expr bitcast(DType to, const Expr& value) {
  ensure(bytes(to) == bytes(value.dtype()), "a bitcast of ", value.type(), " to ", to);
  return value.dtype() == to
             ? value
             : Expr(Type(to, value.type().lanes), Bitcast{value}, value.height() + 1);
}

Expr unary(UnaryOp op, const Expr& value) {
  const DType type = value.dtype();
  ensure(op == UnaryOp::Not ? !is_float(type) : op <= UnaryOp::Popcount || is_float(type), op,
         " of ", type);
  if (op == UnaryOp::Abs && !is_float(type) && !is_signed(type)) return value;
  if (const auto n = as_int(value)) {
    if (op == UnaryOp::Not) return constant(type, type == DType::Bool ? 1 - *n : ~*n);
    if (op == UnaryOp::Popcount) return constant(type, std::popcount(static_cast<uint64_t>(*n)));
    const bool negate = op == UnaryOp::Neg || (is_signed(type) && *n < 0);
    return negate ? 0 - value : value;
  }
  if (const auto* x = value.as<FloatImm>(); x && op == UnaryOp::Neg) {
    return x->literal ? float_literal(-*x->literal) : float_constant(type, -x->value);
  }
  return {value.type(), Unary{op, value}, value.height() + 1};
}

Expr binary(BinaryOp op, const Expr& a, const Expr& b) {
  ensure(a.type() == b.type(), "the operands of ", op, " differ in type: ", a, " and ", b);
  const Type type = is_comparison(op) ? Type(DType::Bool, a.type().lanes) : a.type();
  if (is_float(a.dtype())) {
    const auto* x = a.as<FloatImm>();
    const auto* y = b.as<FloatImm>();
    if (x && y) {
      if (Expr folded = fold_floats(op, type, x->value, y->value)) return folded;
    }
  } else if (as_int(a) && as_int(b)) {
    if (const auto n = evaluate(op, a.dtype(), *as_int(a), *as_int(b))) return constant(type, *n);
  } else if (Expr folded = fold_identity(op, a, b)) {
    return folded;
  }
  return {type, Binary{op, a, b}, std::max(a.height(), b.height()) + 1};
}

Expr rounded(RoundedOp op, Rounding rounding, std::vector<Expr> operands) {
  const Type type = operands.front().type();
  const size_t arity = op < RoundedOp::Fma ? 2 : op == RoundedOp::Fma ? 3 : 1;
  const auto fits = [&](const Expr& e) { return e.type() == type; };
  ensure(is_float(type.element) && operands.size() == arity && std::ranges::all_of(operands, fits),
         op, " of ", join(operands));
  const int height = std::ranges::max(operands, {}, &Expr::height).height() + 1;
  return {type, Rounded{op, rounding, std::move(operands)}, height};
}

Expr unrounded(const Rounded& op) {
  const std::vector<Expr>& x = op.operands;
  switch (op.op) {
    case RoundedOp::Add: return x[0] + x[1];
    case RoundedOp::Mul: return x[0] * x[1];
    case RoundedOp::Div: return x[0] / x[1];
    case RoundedOp::Fma: return x[0] * x[1] + x[2];
    case RoundedOp::Sqrt: return unary(UnaryOp::Sqrt, x[0]);
    case RoundedOp::Rsqrt: return unary(UnaryOp::Rsqrt, x[0]);
    case RoundedOp::Exp: return unary(UnaryOp::Exp, x[0]);
    case RoundedOp::Log: return unary(UnaryOp::Log, x[0]);
    case RoundedOp::Log2: return unary(UnaryOp::Log2, x[0]);
    case RoundedOp::Sin: return unary(UnaryOp::Sin, x[0]);
    case RoundedOp::Cos: return unary(UnaryOp::Cos, x[0]);
  }
  throw InternalError("an operation of unknown kind");
}

Expr identity_of(BinaryOp op, DType type) {
  if (op == BinaryOp::And) return constant(type, -1);
  if (op != BinaryOp::Min && op != BinaryOp::Max) return constant(type, 0);
  const bool highest = op == BinaryOp::Min;
  if (is_float(type)) return float_constant(type, highest ? HUGE_VAL : -HUGE_VAL);
  const int64_t lowest = is_signed(type) ? INT64_MIN >> (64 - bits(type)) : 0;
  return constant(type, highest ? ~lowest : lowest);
}

Expr index_binary(BinaryOp op, const Expr& a, const Expr& b) {
  const DType type = a.dtype() == DType::I32 && b.dtype() == DType::I32 ? DType::I32 : DType::I64;
  return binary(op, cast(type, a), cast(type, b));
}

Expr is_present(const Buffer& counter) { return ne(address(counter, {i32(0)}), 0); }

Expr in_bounds(const Buffer& buffer, const std::vector<Expr>& indices) {
  Expr inside = boolean(true);
  for (int axis = buffer->role == TeamRole::Window ? 1 : 0; axis < buffer.rank(); ++axis) {
    inside = both(inside, both(le(0, indices[axis]),
                               index_binary(BinaryOp::Lt, indices[axis], buffer->shape[axis])));
  }
  return inside;
}

Expr by_words(const Expr& value, const std::function<Expr(const Expr&)>& move) {
  const DType dtype = value.dtype();
  const DType raw = unsigned_like(dtype);
  const Expr whole = dtype == DType::Bool ? cast(raw, value) : bitcast(raw, value);
  Expr result = constant(raw, 0);
  for (int shift = 0; shift < bits(dtype); shift += 32) {
    const Expr word = move(cast(DType::U32, binary(BinaryOp::Shr, whole, shift)));
    result = binary(BinaryOp::Or, result, binary(BinaryOp::Shl, cast(raw, word), shift));
  }
  return dtype == DType::Bool ? cast(dtype, result) : bitcast(dtype, result);
}

Expr select(const Expr& condition, const Expr& if_true, const Expr& if_false) {
  ensure(condition.type() == DType::Bool && if_true.type() == if_false.type(),
         "an ill-typed choice on ", condition, " between ", if_true, " and ", if_false);
  if (const auto known = as_int(condition)) return *known != 0 ? if_true : if_false;
  return {if_true.type(), Select{condition, if_true, if_false},
          std::max({condition.height(), if_true.height(), if_false.height()}) + 1};
}

Expr broadcast(const Expr& value, int lanes) {
  return lanes == 1 ? value
                    : Expr(Type(value.dtype(), lanes), Broadcast{value}, value.height() + 1);
}

Expr load(const Buffer& buffer, std::vector<Expr> indices, int lanes) {
  return {Type(buffer->dtype, lanes), Load{buffer, std::move(indices)}};
}

Expr address(const Buffer& buffer, std::vector<Expr> indices) {
  return {buffer.in(Scope::Shared) ? DType::U32 : DType::U64, Address{buffer, std::move(indices)}};
}

int compare(const Expr& a, const Expr& b) {
  if (a.same_as(b)) return 0;
  if (const int c = order(a.kind(), b.kind())) return c;
  if (const int c = order(a.dtype(), b.dtype())) return c;
  if (const int c = order(a.type().lanes, b.type().lanes)) return c;
  switch (a.kind()) {
    case ExprKind::IntImm: return order(a.as<IntImm>()->value, b.as<IntImm>()->value);
    case ExprKind::FloatImm:
      return order(std::bit_cast<uint64_t>(a.as<FloatImm>()->value),
                   std::bit_cast<uint64_t>(b.as<FloatImm>()->value));
    case ExprKind::Variable: return order(a.as<Variable>()->serial, b.as<Variable>()->serial);
    case ExprKind::Cast: return compare(a.as<Cast>()->value, b.as<Cast>()->value);
    case ExprKind::Bitcast: return compare(a.as<Bitcast>()->value, b.as<Bitcast>()->value);
    case ExprKind::Broadcast: return compare(a.as<Broadcast>()->value, b.as<Broadcast>()->value);
    case ExprKind::Unary: {
      const int c = order(a.as<Unary>()->op, b.as<Unary>()->op);
      return c != 0 ? c : compare(a.as<Unary>()->value, b.as<Unary>()->value);
    }
    case ExprKind::Binary: {
      const Binary& x = *a.as<Binary>();
      const Binary& y = *b.as<Binary>();
      if (const int c = order(x.op, y.op)) return c;
      const int c = compare(x.a, y.a);
      return c != 0 ? c : compare(x.b, y.b);
    }
    case ExprKind::Rounded: {
      const Rounded& x = *a.as<Rounded>();
      const Rounded& y = *b.as<Rounded>();
      const int c = order(std::pair(x.op, x.rounding), std::pair(y.op, y.rounding));
      return c != 0 ? c : compare_lists(x.operands, y.operands);
    }
    case ExprKind::Select: {
      const Select& x = *a.as<Select>();
      const Select& y = *b.as<Select>();
      return compare_lists({x.condition, x.if_true, x.if_false},
                           {y.condition, y.if_true, y.if_false});
    }
    case ExprKind::Load: return compare_accesses(*a.as<Load>(), *b.as<Load>());
    case ExprKind::Address: return compare_accesses(*a.as<Address>(), *b.as<Address>());
  }
  throw InternalError("an expression of unknown kind");
}

bool equal(const std::vector<Expr>& a, const std::vector<Expr>& b) {
  return compare_lists(a, b) == 0;
}

}  // namespace tw
