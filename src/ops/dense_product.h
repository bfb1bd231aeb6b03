#pragma once

#include "ops/epilogue.h"

namespace tilewright::ops {

/// How an operand lies in memory.
struct Storage {
  bool is_batched = false;
  bool depth_first = false;

  auto operator<=>(const Storage&) const = default;

  /// Makes it the next parameter. `own` counts its rows or columns.
  Factor declare(Builder& b, const std::string& name, DType dtype, const Value& batch,
                 const Value& own, const Value& depth) const;
};

/// An operand whose rows are dense.
struct Stored {
  Tensor tensor;
  Storage storage;

  int64_t own() const { return extent(tensor, storage.depth_first ? -1 : -2); }
  int64_t depth() const { return extent(tensor, storage.depth_first ? -2 : -1); }
};

/// What a program is compiled for, to multiply two tensors. Sizes are not among it.
struct DenseProduct {
  Storage left, right;
  EpilogueForm epilogue;

  auto operator<=>(const DenseProduct&) const = default;

  /// Makes A, B and those of the epilogue the next parameters.
  Product declare(Builder& b) const;
};

/// The operands are (M, K) and (N, K), or batches of those, with any strides.
void multiply(Call& call, const Tensor& left, const Tensor& right, const Destination& to);

/// Where the machine and the shape make it pay, multiplies float32 on tensor cores. Tells if it
/// has.
bool multiply_in_parts(Call& call, const Stored& a, const Stored& b, const Destination& to,
                       const tw::GemmShape& shape);

/// For float32 on a GPU, by multiply-adds.
inline GemmTiling exact_tiling(int64_t rows) { return {rows <= 16 ? 16 : 64, 64, 16, 2, 256}; }

/// What the cost model asks of two operands' rows.
inline int64_t alignment_of(const Tensor& a, const Tensor& b) {
  const int64_t least = std::min(row_alignment(a), row_alignment(b));
  return least == kLineBytes ? kLineBytes : least >= 32 ? 32 : 16;
}

}  // namespace tilewright::ops
