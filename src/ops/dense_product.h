#pragma once

#include "ops/epilogue.h"

namespace tilewright::ops {

/// How an operand lies in memory.
struct Storage {
  bool is_batched = false;
  bool depth_first = false;
  int unit = 1;  ///< Its rows' length, and its strides, are known to be multiples of this.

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

/// For float32 on a GPU, as it is.
inline GemmTiling exact_tiling(int64_t rows) { return {rows <= 16 ? 16 : 64, 64, 32, 3}; }

/// What the cost model asks of an operand.
inline tw::GemmOperand as_operand(const Tensor& t, bool depth_first = false, int64_t repeats = 1) {
  const int64_t alignment = row_alignment(t);
  return {alignment == kLineBytes ? kLineBytes : alignment >= 32 ? 32 : 16, depth_first, repeats};
}

}  // namespace tilewright::ops
