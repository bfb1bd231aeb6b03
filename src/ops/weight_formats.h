#pragma once

#include <array>
#include <string_view>

#include "tilewright/value.h"
#include "tilewright/weights.h"

/// What the bits of quantized weights mean. docs/weights.md has the same in words.
namespace tilewright::ops {

inline constexpr std::array<std::string_view, 7> kFormatNames{"int4",  "fp4", "mxfp4", "nvfp4",
                                                              "mxfp8", "fp8", "int8"};

constexpr std::string_view name_of(WeightFormat format) {
  return kFormatNames.at(static_cast<size_t>(format));
}

constexpr bool has_four_bits(WeightFormat format) { return format <= WeightFormat::NvFp4; }

/// Its codes are in the order of the matrix instructions' operands, and its scales are transposed.
constexpr bool is_interleaved(WeightFormat format) { return format <= WeightFormat::Fp4; }

constexpr bool is_mx(WeightFormat format) {
  return format == WeightFormat::MxFp4 || format == WeightFormat::MxFp8;
}

/// How many weights of a row share a scale of one byte; or 0, for a format whose scales are wider.
constexpr int microblock_of(WeightFormat format) {
  return is_mx(format) ? 32 : format == WeightFormat::NvFp4 ? 16 : 0;
}

/// The rows and columns of a block of weights that share a scale.
struct ScaleBlock {
  static constexpr int kAll = 0;

  int rows = kAll, columns = kAll;

  auto operator<=>(const ScaleBlock&) const = default;
};

/// Codes of four bits are interleaved within runs of so many.
inline constexpr int kRun = 128, kWordsInRun = 16;

/// Where interleaved weight k of a row is. A thread of a matrix instruction finds its own in
/// adjacent words, and two neighbours at the same place in a word's halves.
inline Value word_of(const Value& k) {
  return k / kRun * kWordsInRun + k % 8 / 2 * 4 + k % kRun / 32;
}
inline Value nibble_of(const Value& k) { return k % 32 / 8 + k % 2 * 4; }

/// The inverse of those two.
inline Value interleaved_at(const Value& word, const Value& nibble) {
  return word / kWordsInRun * kRun + word % 4 * 32 + nibble % 4 * 8 + word % kWordsInRun / 4 * 2 +
         nibble / 4;
}

/// The greatest value that a code stands for.
double largest_code(WeightFormat format);

/// The four bits, in a uint32, or the byte, that stands for what is nearest to `x`.
Value encoded(WeightFormat format, const Value& x);

/// What one of the eight codes of a uint32 stands for, over 2 to the power of the shortfall. As
/// 16-bit floats, nibbles `i` and `i + 4` come from the halves of a word, so a GPU makes both at
/// once.
Value decoded_nibble(WeightFormat format, DType dtype, const Value& word, const Value& nibble);
int shortfall_of(WeightFormat format, DType dtype);

/// What a code of eight bits stands for, in float32.
Value decoded_byte(const Value& code);

/// A scale in float32. That of an MX format is given as a uint8.
Value decoded_scale(const Value& scale);

}  // namespace tilewright::ops
