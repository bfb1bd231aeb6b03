#pragma once

#include <bit>
#include <cstdint>

/// The two 16-bit float formats, as bits. Narrowing rounds to nearest, ties to even.
namespace tw {

inline float bfloat16_to_float(uint16_t bits) { return std::bit_cast<float>(uint32_t{bits} << 16); }

inline uint16_t float_to_bfloat16(float value) {
  if (value != value) return 0x7FFF;
  const auto bits = std::bit_cast<uint32_t>(value);
  return static_cast<uint16_t>((bits + 0x7FFF + (bits >> 16 & 1)) >> 16);
}

inline float float16_to_float(uint16_t bits) {
  const uint32_t sign = (bits & 0x8000U) << 16;
  const uint32_t moved = (bits & 0x7FFFU) << 13;
  if (moved >= 0x0F800000) return std::bit_cast<float>(sign | 0x7F800000 | moved);
  // The product moves the exponent's bias, and normalises a subnormal on the way.
  const float magnitude = std::bit_cast<float>(moved) * 0x1p112F;
  return std::bit_cast<float>(sign | std::bit_cast<uint32_t>(magnitude));
}

inline uint16_t float_to_float16(float value) {
  if (value != value) return 0x7FFF;
  const uint32_t sign = std::bit_cast<uint32_t>(value) >> 16 & 0x8000;
  const uint32_t bits = std::bit_cast<uint32_t>(value) & 0x7FFFFFFF;
  if (bits >= 0x47800000) return static_cast<uint16_t>(sign | 0x7C00);
  if (bits < 0x38800000) {  // Subnormal: the sum's last place is the result's.
    const auto sum = std::bit_cast<uint32_t>(std::bit_cast<float>(bits) + 0.5F);
    return static_cast<uint16_t>(sign | (sum - 0x3F000000));
  }
  return static_cast<uint16_t>(sign | (bits - 0x38000000 + 0xFFF + (bits >> 13 & 1)) >> 13);
}

}  // namespace tw
