#pragma once

#include <functional>
#include <initializer_list>
#include <memory>
#include <utility>
#include <vector>

#include "tilewright/dtype.h"
#include "tilewright/errors.h"

namespace tilewright {

struct Bridge;

/// A number that a kernel will compute, or a tuple of them. It never changes.
class Value {
 public:
  /// An integer keeps its type. A double is a float32, but loses no digit where it meets a float64.
  template <Number T>
  Value(T number)
      : Value(std::floating_point<T> ? real(static_cast<double>(number))
                                     : integer(dtype_of<T>, static_cast<int64_t>(number))) {}

  /// A tuple. Nested ones are flattened, and one of a single number is that number.
  Value(std::initializer_list<Value> parts);

  // There are no moves, so that none is ever empty.
  Value(const Value& other);
  /// What is assigned within a run-time branch or loop may not be used after it, nor in a later
  /// iteration.
  Value& operator=(const Value& other) &;

  /// The parts of a tuple. A number has one.
  int size() const;
  Value operator[](int part) const;

  DType dtype() const;

 private:
  friend struct Bridge;
  struct Impl;

  explicit Value(std::shared_ptr<const Impl> impl) : impl_(std::move(impl)) {}
  static Value integer(DType dtype, int64_t number);
  static Value real(double number);

  std::shared_ptr<const Impl> impl_;
};

std::string to_string(const Value& value);

/// A Value and the line that uses it, as an operator cannot have a default argument.
struct Operand {
  template <std::convertible_to<Value> T>
  Operand(const T& value, Location at = {}) : value(value), at(at) {}

  Value value;
  Location at;
};

/// Operands meet in the higher of their types. On integers, `/` and `%` floor.
Value operator+(const Operand& a, const Operand& b);
Value operator-(const Operand& a, const Operand& b);
Value operator*(const Operand& a, const Operand& b);
Value operator/(const Operand& a, const Operand& b);
Value operator%(const Operand& a, const Operand& b);
Value operator&(const Operand& a, const Operand& b);
Value operator|(const Operand& a, const Operand& b);
Value operator^(const Operand& a, const Operand& b);
Value operator<<(const Operand& a, const Operand& b);
Value operator>>(const Operand& a, const Operand& b);
Value operator==(const Operand& a, const Operand& b);
Value operator!=(const Operand& a, const Operand& b);
Value operator<(const Operand& a, const Operand& b);
Value operator<=(const Operand& a, const Operand& b);
Value operator>(const Operand& a, const Operand& b);
Value operator>=(const Operand& a, const Operand& b);
Value operator&&(const Operand& a, const Operand& b);
Value operator||(const Operand& a, const Operand& b);
Value operator-(const Operand& x);
Value operator~(const Operand& x);
Value operator!(const Operand& x);

/// Stands in for `?:`. Its arms may be tuples.
Value select(const Operand& condition, const Operand& if_true, const Operand& if_false);

Value cast(DType to, const Operand& x);
Value reinterpret(DType to, const Operand& x);

/// These two ignore a single NaN.
Value min(const Operand& a, const Operand& b);
Value max(const Operand& a, const Operand& b);

Value ceildiv(const Operand& a, const Operand& b);
Value pow(const Operand& base, const Operand& exponent);
Value copysign(const Operand& magnitude, const Operand& sign);

Value abs(const Operand& x);
Value popcount(const Operand& x);
Value floor(const Operand& x);
Value ceil(const Operand& x);
Value trunc(const Operand& x);
Value nearbyint(const Operand& x);
Value sqrt(const Operand& x);
Value rsqrt(const Operand& x);
Value exp(const Operand& x);
Value exp2(const Operand& x);
Value log(const Operand& x);
Value log2(const Operand& x);
Value log1p(const Operand& x);
Value sin(const Operand& x);
Value cos(const Operand& x);
Value tanh(const Operand& x);
Value erf(const Operand& x);
Value isnan(const Operand& x);
Value isfinite(const Operand& x);

/// Functions that are traced: they run at once, on symbols, and the kernel does what they did.
using UnaryFunction = std::function<Value(Value)>;
using BinaryFunction = std::function<Value(Value, Value)>;

}  // namespace tilewright
