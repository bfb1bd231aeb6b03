#pragma once

#include <optional>

#include "ops/epilogue.h"
#include "ops/weights.h"

namespace tilewright::ops {

/// The product of up to 16 rows of 16-bit floats and a quantized weight, on NVIDIA's tensor cores.
/// Its time is that of reading the weight, if every SM has a share and enough warps to decode it.
///
/// Tiles give neither for most layers: they have a warp for each 16 of the weight's rows. Here a
/// block has few of those rows, and its warps take turns at their runs of terms. Nothing is shared
/// but the sums, so each thread loads its own operands.
struct FewRows {
  /// What a block takes of the result, and how.
  struct Shares {
    int rows;     ///< 8 or 16.
    int columns;  ///< A multiple of 16.
    int warps;

    auto operator<=>(const Shares&) const = default;
  };

  /// None if this program cannot take the product, or tiles are faster.
  static std::optional<Shares> shares_for(const Processor& processor, const Weight& weight,
                                          const tw::GemmShape& shape);

  WeightForm form;
  EpilogueForm epilogue;
  Shares shares;

  auto operator<=>(const FewRows&) const = default;

  /// Its parameters are X, those of the weight, and those of the epilogue.
  Function write() const;
};

}  // namespace tilewright::ops
