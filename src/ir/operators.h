#pragma once

#include <concepts>
#include <functional>

#include "ir/buffer.h"
#include "ir/expr.h"
#include "ir/integers.h"

/// Constructors for expressions. They check types, fold constants and drop integer identities; they
/// promote nothing, except that a C++ integer takes the type of the other operand.
namespace tw {

/// `value` as a constant of any type, wrapped or rounded to fit.
Expr constant(Type type, int64_t value);
Expr float_constant(Type type, double value);
/// A float32 that remembers all its digits, in case that it becomes a float64.
Expr float_literal(double value);
inline Expr i32(int64_t value) { return constant(DType::I32, value); }
inline Expr i64(int64_t value) { return constant(DType::I64, value); }
inline Expr boolean(bool value) { return constant(DType::Bool, value ? 1 : 0); }
std::vector<Expr> i32s(const std::vector<int64_t>& values);

Expr cast(DType to, const Expr& value);
Expr bitcast(DType to, const Expr& value);
Expr unary(UnaryOp op, const Expr& value);
Expr binary(BinaryOp op, const Expr& a, const Expr& b);
Expr rounded(RoundedOp op, Rounding rounding, std::vector<Expr> operands);
Expr select(const Expr& condition, const Expr& if_true, const Expr& if_false);
Expr broadcast(const Expr& value, int lanes);
Expr load(const Buffer& buffer, std::vector<Expr> indices, int lanes = 1);
Expr address(const Buffer& buffer, std::vector<Expr> indices);

inline Expr binary(BinaryOp op, const Expr& a, int64_t b) {
  return binary(op, a, constant(a.type(), b));
}
inline Expr binary(BinaryOp op, int64_t a, const Expr& b) {
  return binary(op, constant(b.type(), a), b);
}

template <class T>
concept Operand = std::derived_from<T, Expr> || std::integral<T>;
template <class A, class B>
concept Operands = Operand<A> && Operand<B> && !(std::integral<A> && std::integral<B>);

#define TW_BINARY(name, op, left, right)                      \
  template <class A, class B>                                 \
  requires Operands<A, B> Expr name(const A& a, const B& b) { \
    return binary(BinaryOp::op, left, right);                 \
  }
TW_BINARY(operator+, Add, a, b)
TW_BINARY(operator-, Sub, a, b)
TW_BINARY(operator*, Mul, a, b)
TW_BINARY(operator/, Div, a, b)
TW_BINARY(operator%, Mod, a, b)
TW_BINARY(operator^, Xor, a, b)
TW_BINARY(min, Min, a, b)
TW_BINARY(max, Max, a, b)
// Comparisons have names, because `==` and `<` on variables ask about identity.
TW_BINARY(eq, Eq, a, b)
TW_BINARY(ne, Ne, a, b)
TW_BINARY(lt, Lt, a, b)
TW_BINARY(le, Le, a, b)
TW_BINARY(gt, Lt, b, a)
TW_BINARY(ge, Le, b, a)
#undef TW_BINARY

inline Expr both(const Expr& a, const Expr& b) { return binary(BinaryOp::And, a, b); }
inline Expr either(const Expr& a, const Expr& b) { return binary(BinaryOp::Or, a, b); }
inline Expr negation(const Expr& a) { return unary(UnaryOp::Not, a); }
inline Expr ceil_div(const Expr& a, int64_t b) { return (a + (b - 1)) / b; }

/// The value that Add, Min, Max, And, Or or Xor leaves any other unchanged by.
Expr identity_of(BinaryOp op, DType type);

/// The same operation, left to round as the language's others do.
Expr unrounded(const Rounded& op);

/// `op` on two indices, in the wider of their types.
Expr index_binary(BinaryOp op, const Expr& a, const Expr& b);

/// For the host level: whether the runtime has a counter to give.
Expr is_present(const Buffer& counter);

Expr in_bounds(const Buffer& buffer, const std::vector<Expr>& indices);

/// `value`, after each 32 bits of it have gone through `move` as a uint32.
Expr by_words(const Expr& value, const std::function<Expr(const Expr&)>& move);

/// A total order on structure, in which variables and buffers stand for themselves.
int compare(const Expr& a, const Expr& b);
inline bool equal(const Expr& a, const Expr& b) { return compare(a, b) == 0; }
bool equal(const std::vector<Expr>& a, const std::vector<Expr>& b);

struct StructuralLess {
  bool operator()(const Expr& a, const Expr& b) const { return compare(a, b) < 0; }
};

}  // namespace tw
