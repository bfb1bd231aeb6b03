#include "sim/rounding.h"

#include <bit>
#include <cfenv>
#include <cmath>

namespace tw::sim {
namespace {

/// The numbers are volatile, so that the compiler keeps the operation between the changes of mode.
template <class T>
T compute(RoundedOp op, Rounding rounding, T x, T y, T c) {
  const volatile T a = x;
  const volatile T b = y;
  constexpr std::array kModes{FE_TONEAREST, FE_TOWARDZERO, FE_UPWARD, FE_DOWNWARD};
  std::fesetround(kModes.at(static_cast<size_t>(rounding)));
  const volatile T result = op == RoundedOp::Add    ? a + b
                            : op == RoundedOp::Mul  ? a * b
                            : op == RoundedOp::Div  ? a / b
                            : op == RoundedOp::Fma  ? std::fma(a, b, c)
                            : op == RoundedOp::Sqrt ? std::sqrt(a)
                                                    : static_cast<T>(1 / std::sqrt(double{a}));
  std::fesetround(FE_TONEAREST);
  return result;
}

}  // namespace

uint64_t rounded_bits(const Rounded& op, const std::array<uint64_t, 3>& operands) {
  const DType type = op.operands.front().dtype();
  const auto in = [&]<class T>(T /*zero*/, Rounding rounding) {
    const auto x = [&](size_t i) { return static_cast<T>(decode_float(type, operands[i])); };
    return compute<T>(op.op, rounding, x(0), x(1), x(2));
  };
  if (type == DType::F32) return encode_float(type, in(0.0F, op.rounding));
  if (type == DType::F64) return encode_float(type, in(0.0, op.rounding));
  // Of the two neighbours of an inexact result, the odd one narrows as the result would.
  const double up = in(0.0, Rounding::Up);
  const double down = in(0.0, Rounding::Down);
  return encode_float(type, up == down || std::bit_cast<uint64_t>(up) % 2 == 1 ? up : down);
}

}  // namespace tw::sim
