#pragma once

#include <algorithm>
#include <functional>

#include "analysis/facts.h"
#include "ir/stmt.h"
#include "target/target.h"

namespace tw {

inline constexpr int64_t kCacheLine = 64;

/// The rows of a register of AMX, and the words in each.
inline constexpr int kTileSize = 16;

/// A GEMM's multiplier is kept as the name of its atom.
Multiplier multiplier_of(const Gemm& gemm);
Gemm with_multiplier(Gemm gemm, Multiplier multiplier);

/// How many steps of K a 32-bit word holds.
inline int steps_in_word(DType dtype) { return std::max(4 / bytes(dtype), 1); }

/// The word of that number, where `element(k)` gives each step of K.
Expr word_at(DType dtype, const Expr& number, const std::function<Expr(const Expr&)>& element);

/// The block of a GEMM's result that stays in registers while K goes by.
struct RegisterBlock {
  int rows, vectors, lanes;

  int64_t columns() const { return int64_t{vectors} * lanes; }

  /// Whether a GEMM has so few rows that it is done sooner than its b comes from memory.
  bool waits_for_memory(const Gemm& gemm) const { return gemm.m() <= 2 * int64_t{rows}; }

  static RegisterBlock of(const CpuTarget& target, const Gemm& gemm);
};

/// A loop of nothing but a GEMM of tiles, whose turns go on along K. It is one GEMM, whose depth
/// need not be a constant.
struct DeepGemm {
  Gemm first;
  Expr turns;

  static std::optional<DeepGemm> of(const Stmt& s, const Facts& facts);
};

/// How many elements apart the rows of a matrix are, in a tensor or in one panel of a tile.
Expr pitch_of(const Region& matrix);

/// How a tile is stored for the micro-kernels.
struct Form {
  DType dtype;
  PanelLayout layout;

  /// For a and c: rows that end on a whole vector, and fall on different cache sets. Narrow
  /// elements have spare rows, so that a register of AMX can be loaded from any row on.
  static Form in_rows(const std::vector<int64_t>& shape, DType dtype, bool transposed = false);

  /// For b: panels of `width` columns of the GEMM.
  static Form in_panels(const std::vector<int64_t>& shape, DType dtype, int64_t width,
                        bool transposed);

  /// A new tile in this form.
  Buffer tile(const std::string& name, const std::vector<int64_t>& shape) const;

  bool operator==(const Form&) const = default;
};

}  // namespace tw
