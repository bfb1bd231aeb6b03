#pragma once

#include "cost/gemm_tilings.h"
#include "ops/call.h"
#include "ops/product.h"

/// A product whose tiles the cost model picks, and which it may split along K through memory.
namespace tilewright::ops {

/// What its program is compiled for. The number of parts is not among it.
struct Tiles {
  GemmTiling tiling;
  bool has_parts = false;

  auto operator<=>(const Tiles&) const = default;

  /// Makes the partial sums the next parameter, and writes the kernels.
  void write(Builder& b, const Product& product) const;
};

struct Plan {
  Tiles tiles;
  std::optional<Tensor> partial_sums{};

  Plan(Call& call, const tw::GemmShape& shape, GemmTiling tiling);
};

/// The model's choice on a GPU, for 16-bit operands. If `depth` is given, no tile is deeper.
GemmTiling best_tiling(const Call& call, tw::GemmShape shape, int depth = 0);

/// The tiling in as many parts as keep a GPU busy, unless the call must be batch invariant.
GemmTiling in_most_parts(const Call& call, const tw::GemmShape& shape, const GemmTiling& tiling);

/// Takes the place of the model's choice on this thread, so that the model can be fitted.
extern thread_local std::optional<GemmTiling> overruling_tiling;

/// Sums in float32, of shape (parts, batch, m, n and some more), for a kernel to fill.
Tensor make_partial_sums(Call& call, int64_t parts, const tw::GemmShape& shape);
Buffer declare_partial_sums(Builder& b, const Value& batch, const Value& m, const Value& n);

/// The kernel that adds them up, in their order, and stores the totals.
void add_up_parts(Builder& b, const Buffer& Parts, const Store& store);

}  // namespace tilewright::ops
