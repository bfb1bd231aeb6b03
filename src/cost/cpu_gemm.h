#pragma once

#include <variant>

#include "cost/gemm_time.h"

/// The tiles of a GEMM on a CPU. Their sizes come from a few classes in each octave, so that most
/// new shapes find their kernel built.
namespace tw {

/// A block packs a panel of `depth` x `columns` of one operand, and passes strips of the other by
/// it.
struct Strips {
  int rows, columns, depth;
  int most;      ///< How many strips a block has room for.
  bool swapped;  ///< The strips are of B's transpose.

  auto operator<=>(const Strips&) const = default;
};

/// The same for floats that are multiplied as they are, with the width and depth given by each
/// call. So one kernel serves all the layers of a model.
struct Panels {
  static constexpr int kMostColumns = 512, kMostDepth = 768, kMostSums = 1 << 19;
  static constexpr int kTerms = 8;  ///< Depths are multiples of this.

  int rows, columns;  ///< Of a register block.
  int most;           ///< How many of those a block has room for, side by side.

  auto operator<=>(const Panels&) const = default;
};

using CpuTiles = std::variant<GemmTiling, Strips, Panels>;  ///< A few rows are one plain tile.

struct CpuGemmPlan {
  CpuTiles tiles;
  int64_t height = 1;            ///< The strips that a block takes.
  int64_t width = 0, depth = 0;  ///< Of Panels, in register blocks and in `kTerms`.
};

/// What multiplies that type soonest, once B is packed.
Multiplier best_multiplier(const CpuTarget& target, DType dtype);

/// The same for so many rows, if B may instead be read where it lies in a tensor.
Multiplier best_multiplier(const CpuTarget& target, DType dtype, int64_t rows, bool b_transposed);

/// All that a plan depends on, but for the processor.
struct CpuGemm {
  GemmShape shape;
  DType dtype;
  bool a_transposed, b_transposed;  ///< A is stored K x M; B is stored N x K.
  int run = 0;  ///< If set, A is gathered in runs of so many terms, which no step should cut.

  auto operator<=>(const CpuGemm&) const = default;
};

/// With a fixed order, the steps through K follow from K and the type alone.
CpuGemmPlan plan_cpu_gemm(const CpuGemm& gemm, const CpuTarget& target, int threads,
                          bool has_fixed_order);

}  // namespace tw
