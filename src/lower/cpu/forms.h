#pragma once

#include "ir/stmt.h"
#include "target/target.h"

namespace tw {

inline constexpr int64_t kCacheLine = 64;

/// The block of a GEMM's result that stays in vector registers while K goes by.
struct RegisterBlock {
  int rows, vectors, lanes;

  int64_t columns() const { return int64_t{vectors} * lanes; }

  /// Whether a GEMM has so few rows that it is done sooner than its b comes from memory.
  bool waits_for_memory(const Gemm& gemm) const { return gemm.m() <= 2 * int64_t{rows}; }

  static RegisterBlock of(const CpuTarget& target, DType dtype);
};

/// How a tile is stored for the micro-kernels.
struct Form {
  DType dtype;
  PanelLayout layout;

  /// For a and c: rows that end on a whole vector, and fall on different cache sets.
  static Form in_rows(const std::vector<int64_t>& shape, DType dtype, bool transposed = false);

  /// For b: panels of `width` columns of the GEMM.
  static Form in_panels(const std::vector<int64_t>& shape, DType dtype, int64_t width,
                        bool transposed);

  /// A new tile in this form.
  Buffer tile(const std::string& name, const std::vector<int64_t>& shape) const;

  bool operator==(const Form&) const = default;
};

}  // namespace tw
