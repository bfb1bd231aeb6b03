#include "ops/weight_formats.h"

namespace tilewright::ops {
namespace {

Value as_word(const Value& x) { return cast(DType::UInt32, x); }

/// What four bits stand for, in float32.
Value widened(WeightFormat format, const Value& code) {
  if (format == WeightFormat::Int4) return cast(DType::Float32, cast(DType::Int32, code) - 8);
  constexpr uint32_t kHalf = 0x3F000000;
  const Value size = code & 7U;
  const Value bits = select(size < 2U, size * kHalf, (size << 22U) + kHalf);
  return reinterpret(DType::Float32, bits | (code & 8U) << 28U);
}

}  // namespace

double largest_code(WeightFormat format) {
  if (has_four_bits(format)) return format == WeightFormat::Int4 ? 7 : 6;
  return format == WeightFormat::Int8 ? 127 : 448;
}

Value encoded(WeightFormat format, const Value& x) {
  if (format == WeightFormat::Int4) return as_word(min(max(nearbyint(x), -8), 7) + 8);
  if (format == WeightFormat::Int8) return cast(DType::Int8, min(max(nearbyint(x), -128), 127));
  if (!has_four_bits(format)) return cast(DType::Float8E4M3, x);
  Value code = as_word(x < 0) * 8U;
  for (const double tie_goes_down : {0.25, 1.25, 2.5, 5.0})
    code = code + as_word(abs(x) > tie_goes_down);
  for (const double tie_goes_up : {0.75, 1.75, 3.5}) code = code + as_word(abs(x) >= tie_goes_up);
  return code;
}

Value decoded_nibble(WeightFormat format, DType dtype, const Value& word, const Value& nibble) {
  if (dtype == DType::Float32) return widened(format, word >> as_word(nibble * 4) & 0xFU);
  const bool is_half = dtype == DType::Float16;
  const auto own_half = [&](const Value& pair) {
    return reinterpret(dtype, cast(DType::UInt16, pair >> as_word(nibble / 4 * 16)));
  };
  if (format == WeightFormat::Int4) {  // As the last bits of a number in which they count ones.
    const Value pair = word >> as_word(nibble % 4 * 4) & 0x000F000FU;
    return own_half(pair | (is_half ? 0x64006400U : 0x43004300U)) -
           cast(dtype, is_half ? 1032 : 136);
  }
  // As the sign, the least bits of the exponent, and the first of the fraction. One multiply-add
  // moves them all: to bfloat16 as two copies, and to float16 as one whose sign a carry takes up.
  // There a further copy, which the mask drops, keeps it from becoming a shift and an addition.
  const Value place = as_word(nibble % 2 * 4);
  const Value pair = word >> as_word(nibble % 4 / 2 * 8) & 0x000F000FU << place;
  if (!is_half) return own_half(pair * (0x1040U >> place) & 0x81C081C0U);
  return own_half((pair * (0x200U >> place | 1U) + 0x70007000U) & 0x8E008E00U);
}

int shortfall_of(WeightFormat format, DType dtype) {
  if (!has_four_bits(format) || format == WeightFormat::Int4 || dtype == DType::Float32) return 0;
  return dtype == DType::Float16 ? 14 : 126;
}

Value decoded_byte(const Value& code) {
  if (code.dtype() != DType::Int8) return cast(DType::Float32, code);
  // As above, since a GPU is slow at converting integers.
  const Value bits = as_word(reinterpret(DType::UInt8, code)) ^ 0x4B000080U;
  return reinterpret(DType::Float32, bits) - (0x1p23 + 128);
}

Value decoded_scale(const Value& scale) {
  if (scale.dtype() != DType::UInt8) return cast(DType::Float32, scale);
  // The least is subnormal, and the greatest stands for NaN.
  const Value exponent = as_word(scale), is_extreme = ((exponent + 1U) & 0xFEU) == 0U;
  return reinterpret(DType::Float32, exponent << 23U | as_word(is_extreme) << 22U);
}

}  // namespace tilewright::ops
