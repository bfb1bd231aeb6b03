#pragma once

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstdint>

namespace tw {

/// A float format of 8 bits or fewer. Narrowing rounds to nearest even, and stops at the largest
/// finite value.
struct Float8 {
  int mantissa_bits;
  int bias;
  uint8_t largest;  ///< The bits of the largest finite value. What follows is infinite or NaN.
  int sign = 0x80;

  float widen(uint8_t bits) const {
    const int magnitude = bits & (sign - 1);
    const int exponent = magnitude >> mantissa_bits;
    const int mantissa = magnitude - (std::max(exponent - 1, 0) << mantissa_bits);
    float value =
        std::ldexp(static_cast<float>(mantissa), std::max(exponent, 1) - bias - mantissa_bits);
    if (magnitude > largest) value = magnitude % (1 << mantissa_bits) == 0 ? INFINITY : NAN;
    return (bits & sign) == 0 ? value : -value;
  }

  uint8_t narrow(float value) const {
    if (std::isnan(value)) return static_cast<uint8_t>(sign - 1);
    const float magnitude = std::min(std::abs(value), widen(largest));
    const int exponent = std::max(std::ilogb(magnitude), 1 - bias);
    const auto steps =
        static_cast<int>(std::nearbyint(std::ldexp(magnitude, mantissa_bits - exponent)));
    return static_cast<uint8_t>((std::signbit(value) ? sign : 0) +
                                ((exponent + bias - 1) << mantissa_bits) + steps);
  }
};

/// An exponent alone. Narrowing takes the least power of two that is no less than the magnitude.
struct Exponent8 {
  int bias;

  float widen(uint8_t bits) const {
    return bits == UINT8_MAX ? NAN : std::ldexp(1.0F, bits - bias);
  }

  uint8_t narrow(float value) const {
    if (std::isnan(value)) return UINT8_MAX;
    const float magnitude = std::clamp(std::abs(value), widen(0), widen(UINT8_MAX - 1));
    const auto below = static_cast<uint8_t>(std::ilogb(magnitude) + bias);
    return widen(below) == magnitude ? below : below + 1;
  }
};

inline constexpr Exponent8 kE8M0{127};
inline constexpr Float8 kE2M1{1, 1, 0x7, 0x8};
inline constexpr Float8 kE4M3{3, 7, 0x7E};
inline constexpr Float8 kE5M2{2, 15, 0x7B};

}  // namespace tw
