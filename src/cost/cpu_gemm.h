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

struct CpuGemmPlan {
  std::variant<GemmTiling, Strips> tiles;  ///< A few rows are one plain tile.
  int64_t height = 1;                      ///< The strips that a block takes.
};

/// If transposed, A is stored K x M and B is stored N x K.
CpuGemmPlan plan_cpu_gemm(const GemmShape& shape, bool a_transposed, bool b_transposed,
                          const CpuTarget& target, int threads);

}  // namespace tw
