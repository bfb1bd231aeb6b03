#pragma once

#include "ops/call.h"
#include "ops/product.h"

/// Sorting the rows of a mixture of experts by their expert, on the device.
///
/// Each choice of each token gets a row. An expert's rows keep the order of their tokens, and fill
/// whole tiles; the rows that are left over stand for zeros.
namespace tilewright::ops {

struct Routes {
  /// `ids` is (tokens, choices). So are `weights`, which are needed only for `scales`.
  Routes(Call& call, const Tensor& ids, const std::optional<Tensor>& weights, int experts,
         int height);

  int height;    ///< Of a tile.
  int64_t rows;  ///< At most.

  Tensor row_of;                 ///< For each choice; or kNoRow if skipped, and kBadRow if wrong.
  Tensor token_of;               ///< For each row of a tile; or kNoRow.
  std::optional<Tensor> scales;  ///< For each row, in float32.
  Tensor starts;                 ///< The first tile of each expert, and then the number of tiles.
  Tensor bands;                  ///< For ExpertTiles.

  /// A copy of each token's row for each of its choices. Rows after the last tile are not written.
  Tensor sorted(Call& call, const Tensor& tokens) const;

  /// That bound, for tiles of a height that divides 128.
  static int64_t most_rows(int64_t choices, int64_t experts) {
    return (choices / 128 + experts) * 128;
  }
};

inline constexpr int kNoRow = -1, kBadRow = -2;

/// Goes through the tiles of a product of sorted rows and their experts' weights.
class ExpertTiles {
 public:
  /// Makes the `starts` and the `bands` of Routes the next parameters.
  ExpertTiles(Builder& b, int experts);

  /// A kernel for results of `n` columns. The corner's matrix is the expert.
  void for_each(int n, const GemmTiling& tiling,
                const std::function<void(const Place&)>& body) const;

 private:
  Builder& b_;
  int experts_;
  Buffer starts_, bands_;
};

/// Row `i` of `out` becomes the sum over `j` of row `rows[i, j]` of `from`, times any `weights[i,
/// j]`. kNoRow adds nothing, and kBadRow NaN.
void gather_rows(Call& call, const Tensor& from, const Tensor& rows,
                 const std::optional<Tensor>& weights, const Tensor& out);

}  // namespace tilewright::ops
