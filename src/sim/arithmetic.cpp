#include "sim/arithmetic.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <type_traits>

#include "support/error.h"
#include "support/float8.h"
#include "support/half.h"
#include "support/integer.h"

namespace tw::sim {
namespace {

// A format says how the bits of a Value stand for a `Number`, the type in which we compute.

template <class Stored>
struct Integer {
  using Number = std::conditional_t<std::is_signed_v<Stored>, int64_t, uint64_t>;
  static constexpr uint64_t kBits = 8 * sizeof(Stored);

  static Number decode(uint64_t bits) { return static_cast<Number>(bits); }
  static uint64_t encode(std::integral auto x) {
    return static_cast<uint64_t>(static_cast<Number>(static_cast<Stored>(x)));
  }
  static uint64_t encode(std::floating_point auto x) {
    using Narrowest = std::conditional_t<std::is_signed_v<Stored>, int32_t, uint32_t>;
    using Limits = std::numeric_limits<std::conditional_t<kBits == 64, Stored, Narrowest>>;
    if (std::isnan(x)) return 0;
    if (x <= static_cast<double>(Limits::min())) return encode(Limits::min());
    if (x >= static_cast<double>(Limits::max())) return encode(Limits::max());
    return encode(static_cast<Number>(x));
  }
};

struct Boolean {
  using Number = uint64_t;
  static constexpr uint64_t kBits = 1;

  static Number decode(uint64_t bits) { return bits; }
  static uint64_t encode(auto x) { return x != 0 ? 1 : 0; }
};

template <class Real, class Bits>
struct Float {
  using Number = Real;

  static Real decode(uint64_t bits) { return std::bit_cast<Real>(static_cast<Bits>(bits)); }
  static uint64_t encode(auto x) { return std::bit_cast<Bits>(static_cast<Real>(x)); }
};

template <float (*kWiden)(uint16_t), uint16_t (*kNarrow)(float)>
struct NarrowFloat {
  using Number = float;

  static float decode(uint64_t bits) { return kWiden(static_cast<uint16_t>(bits)); }
  static uint64_t encode(auto x) { return kNarrow(static_cast<float>(x)); }
};

template <const auto& kFormat>
struct TinyFloat {
  using Number = float;

  static float decode(uint64_t bits) { return kFormat.widen(static_cast<uint8_t>(bits)); }
  static uint64_t encode(auto x) { return kFormat.narrow(static_cast<float>(x)); }
};

template <class Format>
concept Real = std::floating_point<typename Format::Number>;

template <class F>
auto with_format(DType type, F f) {
  switch (type) {
    case DType::Bool: return f(Boolean());
    case DType::I8: return f(Integer<int8_t>());
    case DType::I16: return f(Integer<int16_t>());
    case DType::I32: return f(Integer<int32_t>());
    case DType::I64: return f(Integer<int64_t>());
    case DType::E2M1x2:
    case DType::U8: return f(Integer<uint8_t>());
    case DType::U16: return f(Integer<uint16_t>());
    case DType::U32: return f(Integer<uint32_t>());
    case DType::U64: return f(Integer<uint64_t>());
    case DType::E2M1: return f(TinyFloat<kE2M1>());
    case DType::E4M3: return f(TinyFloat<kE4M3>());
    case DType::E5M2: return f(TinyFloat<kE5M2>());
    case DType::E8M0: return f(TinyFloat<kE8M0>());
    case DType::F16: return f(NarrowFloat<float16_to_float, float_to_float16>());
    case DType::BF16: return f(NarrowFloat<bfloat16_to_float, float_to_bfloat16>());
    case DType::F32: return f(Float<float, uint32_t>());
    case DType::F64: return f(Float<double, uint64_t>());
    default: throw InternalError("arithmetic on a ", type);
  }
}

/// The operation that applies `F`, a function of one or two numbers, in every lane.
template <class In, class Out = In, class F>
Operation lift(F /*f*/) {
  return [](uint64_t* result, Value a, [[maybe_unused]] Value b, int lanes) {
    for (int lane = 0; lane < lanes; ++lane) {
      if constexpr (std::is_invocable_v<F, typename In::Number>) {
        result[lane] = Out::encode(F()(In::decode(a.bits(lane))));
      } else {
        result[lane] = Out::encode(F()(In::decode(a.bits(lane)), In::decode(b.bits(lane))));
      }
    }
  };
}

template <Real Format>
Operation unary_operation(UnaryOp op) {
  using T = typename Format::Number;
  switch (op) {
    case UnaryOp::Neg: return lift<Format>([](T x) { return -x; });
    case UnaryOp::Abs: return lift<Format>([](T x) { return std::abs(x); });
    case UnaryOp::Floor: return lift<Format>([](T x) { return std::floor(x); });
    case UnaryOp::Ceil: return lift<Format>([](T x) { return std::ceil(x); });
    case UnaryOp::Trunc: return lift<Format>([](T x) { return std::trunc(x); });
    case UnaryOp::Round: return lift<Format>([](T x) { return std::nearbyint(x); });
    case UnaryOp::Sqrt: return lift<Format>([](T x) { return std::sqrt(x); });
    case UnaryOp::Rsqrt: return lift<Format>([](T x) { return 1 / std::sqrt(x); });
    case UnaryOp::Exp: return lift<Format>([](T x) { return std::exp(x); });
    case UnaryOp::Exp2: return lift<Format>([](T x) { return std::exp2(x); });
    case UnaryOp::Log: return lift<Format>([](T x) { return std::log(x); });
    case UnaryOp::Log2: return lift<Format>([](T x) { return std::log2(x); });
    case UnaryOp::Log1p: return lift<Format>([](T x) { return std::log1p(x); });
    case UnaryOp::Sin: return lift<Format>([](T x) { return std::sin(x); });
    case UnaryOp::Cos: return lift<Format>([](T x) { return std::cos(x); });
    case UnaryOp::Tanh: return lift<Format>([](T x) { return std::tanh(x); });
    case UnaryOp::Exp10: return lift<Format>([](T x) { return std::pow(T{10}, x); });
    case UnaryOp::Log10: return lift<Format>([](T x) { return std::log10(x); });
    case UnaryOp::Tan: return lift<Format>([](T x) { return std::tan(x); });
    case UnaryOp::Asin: return lift<Format>([](T x) { return std::asin(x); });
    case UnaryOp::Acos: return lift<Format>([](T x) { return std::acos(x); });
    case UnaryOp::Atan: return lift<Format>([](T x) { return std::atan(x); });
    case UnaryOp::Sinh: return lift<Format>([](T x) { return std::sinh(x); });
    case UnaryOp::Cosh: return lift<Format>([](T x) { return std::cosh(x); });
    case UnaryOp::Asinh: return lift<Format>([](T x) { return std::asinh(x); });
    case UnaryOp::Acosh: return lift<Format>([](T x) { return std::acosh(x); });
    case UnaryOp::Atanh: return lift<Format>([](T x) { return std::atanh(x); });
    case UnaryOp::Erf: return lift<Format>([](T x) { return std::erf(x); });
    default: throw InternalError(op, " of a float");
  }
}

template <class Format>
Operation unary_operation(UnaryOp op) {
  using T = typename Format::Number;
  switch (op) {
    case UnaryOp::Not: return lift<Format>([](T x) { return x ^ first_lanes(Format::kBits); });
    case UnaryOp::Neg: return lift<Format>([](uint64_t x) { return 0 - x; });
    case UnaryOp::Abs:
      return lift<Format>([](T x) { return x > 0 ? x : 0 - static_cast<uint64_t>(x); });
    case UnaryOp::Popcount: return lift<Format>([](uint64_t x) { return std::popcount(x); });
    default: throw InternalError(op, " of an integer");
  }
}

/// Unlike std::fmin and std::fmax, these say that -0 is less than +0.
template <class T>
T least(T a, T b) {
  return std::isnan(b) || a < b || (a == b && std::signbit(a)) ? a : b;
}
template <class T>
T greatest(T a, T b) {
  return -least(-a, -b);
}

template <Real Format>
Operation binary_operation(BinaryOp op) {
  using T = typename Format::Number;
  switch (op) {
    case BinaryOp::Add: return lift<Format>([](T a, T b) { return a + b; });
    case BinaryOp::Sub: return lift<Format>([](T a, T b) { return a - b; });
    case BinaryOp::Mul: return lift<Format>([](T a, T b) { return a * b; });
    case BinaryOp::Div: return lift<Format>([](T a, T b) { return a / b; });
    case BinaryOp::Min: return lift<Format>([](T a, T b) { return least(a, b); });
    case BinaryOp::Max: return lift<Format>([](T a, T b) { return greatest(a, b); });
    case BinaryOp::Pow: return lift<Format>([](T a, T b) { return std::pow(a, b); });
    case BinaryOp::Atan2: return lift<Format>([](T a, T b) { return std::atan2(a, b); });
    case BinaryOp::Hypot: return lift<Format>([](T a, T b) { return std::hypot(a, b); });
    case BinaryOp::Fmod: return lift<Format>([](T a, T b) { return std::fmod(a, b); });
    case BinaryOp::Ldexp:
      return lift<Format>(
          [](T a, T b) { return std::ldexp(a, static_cast<int>(Integer<int32_t>::encode(b))); });
    case BinaryOp::CopySign: return lift<Format>([](T a, T b) { return std::copysign(a, b); });
    default: throw InternalError(op, " of floats");
  }
}

/// The divisor 0 is reported elsewhere, if its lane is on.
template <bool kFloors, class T>
uint64_t quotient(T a, T b) {
  if (b == 0) return 0;
  if constexpr (std::is_signed_v<T>) {
    if (b == -1) return 0 - static_cast<uint64_t>(a);
    if (kFloors) return floor_div(a, b);
  }
  return a / b;
}

template <bool kFloors, class T>
uint64_t remainder(T a, T b) {
  return a - quotient<kFloors>(a, b) * b;
}

template <class Format>
Operation binary_operation(BinaryOp op) {
  using T = typename Format::Number;
  using U = uint64_t;
  switch (op) {
    case BinaryOp::Add: return lift<Format>([](U a, U b) { return a + b; });
    case BinaryOp::Sub: return lift<Format>([](U a, U b) { return a - b; });
    case BinaryOp::Mul: return lift<Format>([](U a, U b) { return a * b; });
    case BinaryOp::Div: return lift<Format>([](T a, T b) { return quotient<true>(a, b); });
    case BinaryOp::Mod: return lift<Format>([](T a, T b) { return remainder<true>(a, b); });
    case BinaryOp::TruncDiv: return lift<Format>([](T a, T b) { return quotient<false>(a, b); });
    case BinaryOp::TruncMod: return lift<Format>([](T a, T b) { return remainder<false>(a, b); });
    case BinaryOp::Min: return lift<Format>([](T a, T b) { return std::min(a, b); });
    case BinaryOp::Max: return lift<Format>([](T a, T b) { return std::max(a, b); });
    case BinaryOp::And: return lift<Format>([](U a, U b) { return a & b; });
    case BinaryOp::Or: return lift<Format>([](U a, U b) { return a | b; });
    case BinaryOp::Xor: return lift<Format>([](U a, U b) { return a ^ b; });
    case BinaryOp::Shl: return lift<Format>([](U a, U b) { return b < 64 ? a << b : 0; });
    case BinaryOp::Shr:
      return lift<Format>([](T a, U b) { return b < 64 ? a >> b : a >> 63 >> 1; });
    default: throw InternalError(op, " of integers");
  }
}

template <class Format>
Operation comparison(BinaryOp op) {
  using T = typename Format::Number;
  switch (op) {
    case BinaryOp::Eq: return lift<Format, Boolean>([](T a, T b) { return a == b; });
    case BinaryOp::Ne: return lift<Format, Boolean>([](T a, T b) { return a != b; });
    case BinaryOp::Lt: return lift<Format, Boolean>([](T a, T b) { return a < b; });
    default: return lift<Format, Boolean>([](T a, T b) { return a <= b; });
  }
}

}  // namespace

Operation operation(UnaryOp op, DType type) {
  return with_format(type, [&]<class Format>(Format) { return unary_operation<Format>(op); });
}

Operation operation(BinaryOp op, DType type) {
  return with_format(type, [&]<class Format>(Format) {
    return is_comparison(op) ? comparison<Format>(op) : binary_operation<Format>(op);
  });
}

Operation conversion(DType from, DType to) {
  // All integers of one signedness look alike in a Value.
  if (!is_float(from)) from = is_signed(from) ? DType::I64 : DType::U64;
  return with_format(from, [&]<class From>(From) {
    return with_format(
        to, []<class To>(To) { return lift<From, To>([](typename From::Number x) { return x; }); });
  });
}

Operation reinterpretation(DType type) {
  if (is_narrow_float(type)) return conversion(DType::U64, DType::U16);
  if (is_float(type)) return conversion(DType::U64, type == DType::F32 ? DType::U32 : DType::U64);
  return conversion(DType::U64, type == DType::Bool ? DType::U8 : type);
}

uint64_t float_bits(DType type, double value) {
  return with_format(type, [&]<class Format>(Format) { return Format::encode(value); });
}

}  // namespace tw::sim
