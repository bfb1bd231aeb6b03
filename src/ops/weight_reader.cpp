#include "ops/weight_reader.h"

#include <algorithm>
#include <bit>

namespace tilewright::ops {
namespace {

int weights_in_code(const WeightForm& form) {
  return form.codes == DType::Int32 ? 8 : form.codes == DType::UInt8 ? 2 : 1;
}

Buffer declare_scales(Builder& b, const WeightForm& form, const std::string& name) {
  return strided(b, name, form.scales.value_or(DType::Float32),
                 {b.size("size"), b.size("size"), b.size("size")});
}

}  // namespace

WeightReader::WeightReader(Builder& b, const WeightForm& form, const std::string& name,
                           const Value& experts, const Value& n, const Value& k)
    : b_(&b),
      form_(form),
      name_(name),
      codes_(strided(b, name, form.codes,
                     {experts, n, weights_in_code(form) == 1 ? k : b.size("codes")})),
      scales_(declare_scales(b, form, name + "_scales")),
      row_scales_(b.tensor(name + "_row_scales", form.row_scales.value_or(DType::Float32),
                           {experts, n}, {b.size("stride"), b.size("stride")})) {}

WeightReader::Elements WeightReader::load_scales(const Piece& piece) const {
  if (!form_.scales) return [](const Value&, const Value&) { return Value(1.0); };
  const int band = form_.block.rows, group = form_.block.columns, count = piece.depth / group;
  const Value first = piece.step * count;
  if (is_interleaved(form_.format.value())) {
    const Buffer tile = b_->shared(name_ + "_scale", scales_.dtype(), {count, piece.extent});
    b_->copy(scales_(piece.matrix, first, piece.first), tile);
    return [=](const Value& row, const Value& term) { return tile(term / group, row); };
  }
  if (!form_.has_aligned_scales) {
    return [=, scales = scales_](const Value& row, const Value& term) {
      return scales(piece.matrix, (piece.first + row) / band, first + term / group);
    };
  }
  // A tile has whole vectors, which several steps may share.
  const int width = std::max(count, 16);
  const Buffer tile = b_->shared(name_ + "_scale", scales_.dtype(), {piece.extent, width});
  b_->copy(scales_(piece.matrix, piece.first, first / width * width), tile);
  return
      [=](const Value& row, const Value& term) { return tile(row, first % width + term / group); };
}

WeightReader::Elements WeightReader::load(const Piece& piece) const {
  const int width = piece.depth / weights_in_code(form_);
  const Buffer codes = b_->shared(name_ + "_codes", form_.codes, {piece.extent, width});
  b_->copy(codes_(piece.matrix, piece.first, piece.step * width), codes);
  const Elements scales = load_scales(piece);

  return [=, *this](const Value& row, const Value& term) {
    const WeightFormat format = form_.format.value();
    const DType dtype = form_.dtype;
    const Value scale =
        times_row_scale(decoded_scale(scales(row, term)), piece.matrix, piece.first + row);
    if (!has_four_bits(format)) return cast(dtype, decoded_byte(codes(row, term)) * scale);
    const DType narrow = dtype == DType::BFloat16 ? dtype : DType::Float16;
    if (is_interleaved(format)) {
      const Value word = reinterpret(DType::UInt32, codes(row, word_of(term)));
      return decoded_nibble(format, narrow, word, nibble_of(term)) * cast(dtype, scale);
    }
    const Value spread = cast(DType::UInt32, codes(row, term / 2)) * 0x1001U;
    return decoded_nibble(format, narrow, spread, term % 2 * 4) * cast(dtype, scale);
  };
}

Factor WeightReader::factor() const {
  if (!form_.format) return Factor::of(*b_, codes_, name_ + "_tile", false);
  return {[*this](const Piece& piece) {
    const Elements elements = load(piece);
    const Buffer tile = b_->fragment(name_ + "_tile", form_.dtype, {piece.extent, piece.depth});
    b_->parallel(tile.shape(), [&](const Value& row, const Value& term) {
      tile(row, term) = elements(row, term);
    });
    return tile;
  }};
}

WeightReader WeightReader::without_row_scales() const {
  WeightReader other = *this;
  other.form_.row_scales.reset();
  return other;
}

Value WeightReader::times_row_scale(const Value& x, const Value& expert, const Value& row) const {
  return form_.row_scales ? x * row_scales_(expert, row) : x;
}

Factor WeightForm::declare(Builder& b, const std::string& name, const Value& experts,
                           const Value& n, const Value& k) const {
  return WeightReader(b, *this, name, experts, n, k).factor();
}

/// The weights are decoded once for each tile of rows, so those are as tall as can be.
GemmTiling WeightForm::tiling(const Processor& processor, int64_t rows) const {
  const int64_t tallest = processor.has_wgmma() ? 256 : 64;
  const int m = static_cast<int>(std::bit_ceil<uint64_t>(std::clamp<int64_t>(rows, 16, tallest)));
  if (dtype == DType::Float32 || !processor.gpu) return {std::min(m, 64), 64, 128};
  if (!processor.has_wgmma()) return {m, 64, 128, format ? 4 : 3};
  if (!format) return m <= 64 ? GemmTiling{m, 64, 128, 4} : GemmTiling{m, 128, 64, 4, 256};
  if (m <= 64) return {m, 64, m <= 32 ? 256 : 128, 4};
  return {m, 128, 128, m == 128 ? 4 : has_four_bits(*format) ? 3 : 2, 256};
}

}  // namespace tilewright::ops
