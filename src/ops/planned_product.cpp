#include "ops/planned_product.h"

#include <algorithm>
#include <utility>

#include "support/integer.h"

namespace tilewright::ops {
namespace {

constexpr int kLine = kLineBytes / sizeof(float);

/// Its terms from so many steps on. Steps past the `end` are taken at it, which bounds their
/// indices.
Factor from(const Value& first, const Value& end, const Factor& factor) {
  const auto load = [=](const Piece& piece) {
    return factor.load(
        {piece.matrix, piece.first, min(first + piece.step, end), piece.extent, piece.depth});
  };
  return {load, factor.depth_first};
}

}  // namespace

thread_local std::optional<GemmTiling> overruling_tiling;

void Tiles::write(Builder& b, const Product& product) const {
  if (!has_parts) {
    b.tensor("Parts", DType::Float32, {1});
    return write_product(b, product, tiling);
  }
  const Buffer Parts = declare_partial_sums(b, product.batch, product.m, product.n);
  const Value parts = Parts.shape()[0];
  for_each_tile(b, product.batch * parts, product.m, product.n, tiling, [&](const Place& tile) {
    const Value part = tile.matrix / product.batch;
    const Place corner{tile.matrix % product.batch, tile.row, tile.column};
    // All parts are as long, so that neighbouring blocks can share their loads.
    const Value steps = ceildiv(ceildiv(product.terms_of(corner.matrix), tiling.k), max(parts, 1));
    const Value end = ceildiv(product.k, tiling.k);
    const Buffer sums = b.fragment("sums", DType::Float32, {tiling.m, tiling.n});
    b.fill(sums, 0);
    accumulate(b, from(part * steps, end, product.left), from(part * steps, end, product.right),
               corner, steps, tiling, sums);
    store_tile(b, sums, corner, [&](const Place& at, const Value& total) {
      Parts(part, at.matrix, at.row, at.column) = total;
    });
  });
  add_up_parts(b, Parts, product.store);
}

Plan::Plan(Call& call, const tw::GemmShape& shape, GemmTiling tiling) {
  if (tiling.parts > 1) partial_sums = make_partial_sums(call, tiling.parts, shape);
  tiling.parts = 1;
  tiles = {tiling, partial_sums.has_value()};
}

GemmTiling best_tiling(const Call& call, tw::GemmShape shape, int depth) {
  const auto shallower = [&](GemmTiling tiling) {
    constexpr int kMostStages = 12;
    if (depth == 0 || tiling.k <= depth) return tiling;
    tiling.stages = std::min(tiling.stages * tiling.k / depth, kMostStages);
    tiling.k = depth;
    return tiling;
  };
  if (overruling_tiling) return shallower(*overruling_tiling);
  shape.m = tw::rounded_rows(shape.m);
  return call.chosen(std::pair(shape, depth), [&] {
    const tw::GpuTarget& gpu = call.processor().gpu.value();
    tw::GemmTilings tilings = gemm_tilings(shape, gpu);
    std::ranges::transform(tilings, tilings.begin(), shallower);
    if (call.processor().is_batch_invariant) {
      for (GemmTiling& tiling : tilings) tiling.splits = 1;
    } else {
      tilings = with_parts(tilings, shape, gpu);
    }
    return best_gemm_tiling(shape, tilings, gpu, call.processor().gemm_costs);
  });
}

GemmTiling in_most_parts(const Call& call, const tw::GemmShape& shape, const GemmTiling& tiling) {
  const Processor& processor = call.processor();
  return processor.is_batch_invariant ? tiling
                                      : with_parts({tiling}, shape, processor.gpu.value()).back();
}

Tensor make_partial_sums(Call& call, int64_t parts, const tw::GemmShape& shape) {
  return call.temporary(tw::DType::F32,
                        {parts, shape.batch, shape.m, tw::round_up(shape.n, kLine)});
}

Buffer declare_partial_sums(Builder& b, const Value& batch, const Value& m, const Value& n) {
  return b.tensor("Parts", DType::Float32, {b.size("parts"), batch, m, ceildiv(n, kLine) * kLine});
}

void add_up_parts(Builder& b, const Buffer& Parts, const Store& store) {
  constexpr int kRows = 8, kColumns = 64, kAtOnce = 8;
  const Values shape = Parts.shape();
  const Values grid{ceildiv(shape[3], kColumns), ceildiv(shape[2], kRows), shape[1]};
  b.kernel(grid, 128, [&](const Value& column, const Value& row, const Value& matrix) {
    const Place corner{matrix, row * kRows, column * kColumns};
    const Buffer sums = b.fragment("sums", DType::Float32, {kRows, kColumns});
    b.fill(sums, 0);
    b.serial(ceildiv(shape[0], kAtOnce), [&](const Value& round) {
      b.parallel(sums.shape(), [&](const Value& i, const Value& j) {
        Values terms;
        for (int part = 0; part < kAtOnce; ++part)
          terms.push_back(Parts(round * kAtOnce + part, matrix, corner.row + i, corner.column + j));
        for (const Value& term : terms) sums(i, j) += term;
      });
    });
    store_tile(b, sums, corner, store);
  });
}

}  // namespace tilewright::ops
