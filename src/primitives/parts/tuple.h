#pragma once

#include <functional>
#include <vector>

#include "ir/operators.h"

/// The items of all primitives are tuples of scalars. A plain number is a tuple of one.
namespace tw::primitives {

using Tuple = std::vector<Expr>;
using Types = std::vector<DType>;

/// An associative operation, and a strict weak order. Either may add statements to the program.
using Combiner = std::function<Tuple(const Tuple&, const Tuple&)>;
using Less = std::function<Expr(const Tuple&, const Tuple&)>;

/// A value that may be missing, as the total of no items is.
struct Maybe {
  Expr present;
  Tuple value;
};

Types types_of(const Tuple& tuple);
Tuple cast(const Types& to, const Tuple& tuple);
Tuple select(const Expr& condition, const Tuple& if_true, const Tuple& if_false);
Tuple zeros(const Types& types);

/// The types in which values of these are combined: narrow floats become float32.
Types widened(Types types);

int bytes(const Types& types);

template <class T>
std::vector<T> joined(std::vector<T> front, const std::vector<T>& back) {
  front.insert(front.end(), back.begin(), back.end());
  return front;
}

template <class T>
std::vector<T> take(const std::vector<T>& all, size_t count) {
  return {all.begin(), all.begin() + static_cast<ptrdiff_t>(count)};
}

template <class T>
std::vector<T> drop(const std::vector<T>& all, size_t count) {
  return {all.begin() + static_cast<ptrdiff_t>(count), all.end()};
}

inline Expr wide(const Expr& e) { return tw::cast(DType::I64, e); }
inline Expr narrow(const Expr& e) { return tw::cast(DType::I32, e); }
inline Expr is_nan(const Expr& e) { return is_float(e.dtype()) ? ne(e, e) : boolean(false); }

template <Operand B>
Expr operator&(const Expr& a, const B& b) {
  return binary(BinaryOp::And, a, b);
}
template <Operand B>
Expr operator|(const Expr& a, const B& b) {
  return binary(BinaryOp::Or, a, b);
}
template <Operand B>
Expr operator<<(const Expr& a, const B& b) {
  return binary(BinaryOp::Shl, a, b);
}
template <Operand B>
Expr operator>>(const Expr& a, const B& b) {
  return binary(BinaryOp::Shr, a, b);
}

}  // namespace tw::primitives
