#include "ops/weight_reader.h"

#include <algorithm>
#include <bit>
#include <cmath>

#include "support/integer.h"

namespace tilewright::ops {
namespace {

constexpr int kLoadBytes = 16;

int weights_in_code(const WeightForm& form) {
  return form.codes == DType::Int32 ? 8 : form.codes == DType::UInt8 ? 2 : 1;
}

// Tiles are clipped for nothing. Threads' loads need no tests if these follow from the sizes.

Value codes_in_row(Builder& b, const WeightForm& form, const Value& k) {
  if (weights_in_code(form) == 1) return k;
  return form.reading == Reading::ByThreads ? k / weights_in_code(form) : b.size("codes");
}

Values shape_of_scales(Builder& b, const WeightForm& form, const Value& experts, const Value& n,
                       const Value& k) {
  if (form.reading == Reading::InTiles || !form.scales)
    return {b.size("size"), b.size("size"), b.size("size")};
  return joined({experts}, in_order(is_interleaved(form.format.value()),
                                    ceildiv(n, form.block.rows), k / form.block.columns));
}

}  // namespace

WeightReader::WeightReader(Builder& b, const WeightForm& form, const std::string& name,
                           const Value& experts, const Value& n, const Value& k)
    : b_(&b),
      form_(form),
      name_(name),
      n_(n),
      k_(k),
      codes_(strided(b, name, form.codes, {experts, n, codes_in_row(b, form, k)})),
      scales_(strided(b, name + "_scales", form.scales.value_or(DType::Float32),
                      shape_of_scales(b, form, experts, n, k))),
      row_scales_(b.tensor(name + "_row_scales", form.row_scales.value_or(DType::Float32),
                           {experts, n}, {b.size("stride"), b.size("stride")})) {}

WeightReader::Elements WeightReader::load_scales(const Piece& piece) const {
  if (!form_.scales) return [](const Value&, const Value&) { return Value(1.0); };
  if (form_.block.rows > 1) return load_block_scales(piece);
  if (form_.has_flat_scales) return gather_scales(piece);
  const bool is_transposed = is_interleaved(form_.format.value());
  const int group = form_.block.columns, count = piece.depth / group;
  // A tile has whole vectors, which several steps may share.
  const int width = is_transposed ? count : std::max(count, kLoadBytes);
  const Value first = piece.step * count;
  const Buffer tile =
      b_->shared(name_ + "_scale", scales_.dtype(), in_order(is_transposed, piece.extent, width));
  const Values corner = in_order(is_transposed, piece.first, first / width * width);
  b_->copy(scales_.at(joined({piece.matrix}, corner)), tile);
  return [=](const Value& row, const Value& term) {
    return tile.at(in_order(is_transposed, row, first % width + term / group));
  };
}

/// Each row gets the aligned vectors that have its scales, so that they can be fetched ahead.
WeightReader::Elements WeightReader::gather_scales(const Piece& piece) const {
  const int group = form_.block.columns, count = piece.depth / group;
  const Value in_row = k_ / group, first = piece.step * count;
  const auto start = [=, n = n_](const Value& row) {
    return (piece.matrix * n + piece.first + row) * in_row + first;
  };
  const Buffer tile = b_->shared(name_ + "_scale", scales_.dtype(),
                                 {piece.extent, std::max(count, kLoadBytes) + kLoadBytes});
  b_->parallel(tile.shape(), [&](const Value& row, const Value& i) {
    tile(row, i) = scales_(0, 0, start(row) / kLoadBytes * kLoadBytes + i);
  });
  // Those beyond a row's end are another's, and may be NaN.
  const Value last = max(in_row - 1 - first, 0);
  return [=](const Value& row, const Value& term) {
    return tile(row, start(row) % kLoadBytes + min(term / group, last));
  };
}

/// A piece meets so few blocks that every thread takes the scales of all.
WeightReader::Elements WeightReader::load_block_scales(const Piece& piece) const {
  const int side = form_.block.rows, across = std::max(piece.depth / side, 1);
  const Value top = piece.first / side;
  Values scales;
  for (int i = 0; i <= tw::ceil_div(piece.extent - 1, side); ++i) {
    for (int j = 0; j < across; ++j)
      scales.push_back(scales_(piece.matrix, top + i, piece.first_term() / side + j));
  }
  return [=](const Value& row, const Value& term) {
    const Value block = (piece.first % side + row) / side * across + term / side;
    Value scale = scales.front();
    for (int i = 1; i < std::ssize(scales); ++i) scale = select(block == i, scales[i], scale);
    return scale;
  };
}

WeightReader::Elements WeightReader::load(const Piece& piece) const {
  const int width = piece.depth / weights_in_code(form_);
  const Buffer codes = b_->shared(name_ + "_codes", form_.codes, {piece.extent, width});
  b_->copy(codes_(piece.matrix, piece.first, piece.step * width), codes);
  const Elements scales = load_scales(piece);

  return [=, *this](const Value& row, const Value& term) {
    Value scale = decoded_scale(scales(row, term));
    if (form_.row_scales && !defers_) scale = scale * row_scales_(piece.matrix, piece.first + row);
    if (form_.codes == DType::Int32)
      return decoded(codes(row, word_of(term)), nibble_of(term), scale);
    if (form_.codes == DType::UInt8)
      return decoded(cast(DType::UInt32, codes(row, term / 2)) * 0x1001U, term % 2 * 4, scale);
    return decoded(codes(row, term), 0, scale);
  };
}

Element WeightReader::code(const Value& expert, const Value& row, const Value& index) const {
  return codes_(expert, row, index);
}

Value WeightReader::scale(const Value& expert, const Value& row, const Value& term) const {
  if (!form_.scales) return 1.0;
  return scales_.at(joined({expert}, in_order(is_interleaved(form_.format.value()),
                                              row / form_.block.rows, term / form_.block.columns)));
}

Value WeightReader::decoded(const Value& stored, const Value& nibble, const Value& scale) const {
  const WeightFormat format = form_.format.value();
  if (!has_four_bits(format)) return cast(form_.dtype, decoded_byte(stored) * scale);
  const Value word = reinterpret(DType::UInt32, stored);
  const DType dtype = form_.dtype, within = form_.is_for_gpu ? dtype : DType::Float32;
  const int shortfall = shortfall_of(format, within);
  Value code = decoded_nibble(format, within, word, nibble);
  if (headroom() > 0) return code * cast(dtype, scale * std::exp2(shortfall - headroom()));
  if (shortfall > 0) code = code * cast(dtype, std::exp2(shortfall));
  return form_.scales ? cast(dtype, code * cast(dtype, scale)) : code;
}

/// A scale can make up for a code's shortfall, which saves a multiplication, if it then fits its
/// dtype. So the weights stay this power of two too small.
int WeightReader::headroom() const {
  if (!defers_ || !form_.is_for_gpu || form_.dtype == DType::Float32) return 0;
  return form_.format == WeightFormat::NvFp4 ? 7 : 0;
}

void WeightReader::decode(const Piece& piece, const Use& use) const {
  const Elements elements = load(piece);
  const auto take = [&](const Value& row, const Value& term) {
    use(row, term, elements(row, term));
  };
  const int group = form_.block.columns, together = weights_in_code(form_);
  if (form_.is_for_gpu || group == 0) return b_->parallel({piece.extent, piece.depth}, take);
  // A CPU's vectors go along whole codes, with one scale.
  b_->parallel({piece.extent, piece.depth / group, group / together},
               [&](const Value& row, const Value& block, const Value& code) {
                 for (int i = 0; i < together; ++i) take(row, block * group + code * together + i);
               });
}

Factor WeightReader::factor() const {
  if (!form_.format) return Factor::of(*b_, codes_, name_ + "_tile", false);
  return {[*this](const Piece& piece) {
    const Buffer tile = b_->fragment(name_ + "_tile", form_.dtype, {piece.extent, piece.depth});
    decode(piece,
           [&](const Value& row, const Value& term, const Value& x) { tile(row, term) = x; });
    return tile;
  }};
}

WeightReader WeightReader::deferring() const {
  WeightReader other = *this;
  other.defers_ = true;
  return other;
}

WeightReader WeightReader::unscaled() const {
  WeightReader other = *this;
  other.form_.scales.reset();
  return other;
}

Value WeightReader::completed(const Value& sum, const Value& expert, const Value& row) const {
  const Value whole = sum * std::exp2(headroom());
  return form_.row_scales ? whole * row_scales_(expert, row) : whole;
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
  return {m, 128, 128, m == 128 ? 4 : has_four_bits(*format) && !has_flat_scales ? 3 : 2, 256};
}

}  // namespace tilewright::ops
