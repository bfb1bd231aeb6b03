#include "lower/cpu/flushing.h"

#include "lower/cpu/forms.h"
#include "lower/cpu/intrinsics.h"

namespace tw {
namespace {

Expr least_exponent(Code& code, const Expr& first, int64_t rows, const Expr& pitch,
                    int64_t length) {
  return result_of(code, intrinsic::kLeastExponent, DType::I32,
                   {first, i32(rows), pitch, i32(length)});
}

}  // namespace

Expr least_exponent_in_rows(Code& code, const Region& matrix) {
  return least_exponent(code, address(matrix.buffer, matrix.origin), matrix.shape[0],
                        pitch_of(matrix), matrix.shape[1]);
}

/// Whole panels are long runs. The padding of the last one is left out.
Expr least_exponent_in_panels(Code& code, const Buffer& pairs) {
  const PanelLayout& layout = *pairs->panels;
  const int64_t lines = pairs.static_shape()[layout.transposed ? 1 : 0];
  const int64_t columns = pairs.static_shape()[layout.transposed ? 0 : 1];
  const int64_t rest = columns % layout.width;
  const auto from = [&](int64_t column) {
    return address(pairs, layout.transposed ? i32s({column, 0}) : i32s({0, column}));
  };
  Expr least = least_exponent(code, from(0), columns / layout.width, i64(2 * layout.panel_size()),
                              2 * lines * layout.width);
  if (rest == 0) return least;
  return min(least,
             least_exponent(code, from(columns - rest), lines, i64(2 * layout.width), 2 * rest));
}

/// Each product is a multiple of the product of the last places of the two least elements, and so
/// is each sum, however it is rounded.
Expr nothing_is_flushed(const Expr& least_of_a, const Expr& least_of_b) {
  constexpr int kBias = 127, kFractionBits = 7, kLeastNormal = -126;
  return ge(least_of_a + least_of_b, 2 * (kBias + kFractionBits) + kLeastNormal);
}

}  // namespace tw
