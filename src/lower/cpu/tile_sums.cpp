#include "lower/cpu/tile_sums.h"

#include "lower/cpu/forms.h"
#include "lower/cpu/intrinsics.h"

namespace tw {

TileSums::TileSums(Code& code, int64_t bands, int64_t vectors)
    : code_(code), bands_(bands), vectors_(vectors) {
  for_each([&](int64_t, int64_t, const Expr& sums) { call(code_, intrinsic::kZeroTile, {sums}); });
}

/// Each load comes just before its first use. The strip of a stays in the first-level cache.
void TileSums::add_product(DType elements, const Operand& a, const Operand& b) const {
  constexpr int kOfA = 4, kOfB = 6;  // The registers before those have the sums.
  const auto multiply =
      is_float(elements) ? intrinsic::kMultiplyBfloat16Tiles : intrinsic::kMultiplyInt8Tiles;
  for_each([&](int64_t i, int64_t j, const Expr& sums) {
    if (j == 0) call(code_, intrinsic::kLoadTile, {i32(kOfA + i), a.address(i), a.byte_pitch});
    if (i == 0) call(code_, intrinsic::kStreamTile, {i32(kOfB + j), b.address(j), b.byte_pitch});
    call(code_, multiply, {sums, i32(kOfA + i), i32(kOfB + j)});
  });
}

void TileSums::store(const Expr& byte_pitch,
                     const std::function<Expr(int64_t, int64_t)>& address) const {
  for_each([&](int64_t i, int64_t j, const Expr& sums) {
    call(code_, intrinsic::kStoreTile, {sums, address(i * kTileSize, j), byte_pitch});
  });
}

void TileSums::for_each(const std::function<void(int64_t, int64_t, const Expr&)>& body) const {
  for (int64_t i = 0; i < bands_; ++i) {
    for (int64_t j = 0; j < vectors_; ++j) body(i, j, i32(2 * i + j));
  }
}

}  // namespace tw
