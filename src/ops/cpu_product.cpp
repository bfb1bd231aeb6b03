#include "ops/cpu_product.h"

#include <variant>

namespace tilewright::ops {
namespace {

void write_strips(Builder& b, const Product& product, const tw::Strips& strips, const Value& height,
                  DType sums_dtype) {
  const bool swapped = strips.swapped;
  const int strip = strips.rows, width = strips.columns, depth = strips.depth;
  const Factor& passing = swapped ? product.right : product.left;
  const Factor& packed = swapped ? product.left : product.right;
  const Value& rows = swapped ? product.n : product.m;
  const Value& columns = swapped ? product.m : product.n;

  const Values grid{ceildiv(columns, width), ceildiv(rows, height * strip), product.batch};
  b.kernel(grid, 1, [&](const Value& column, const Value& band, const Value& matrix) {
    const Value left = column * width, top = band * height * strip;
    const Buffer sums = b.shared("sums", sums_dtype, {strips.most * strip, width});
    const Value steps = max(ceildiv(product.k, depth), 1);
    const Value turns = min(min(height, ceildiv(rows - top, strip)), strips.most);

    b.pipelined(steps, 0, [&](const Value& step) {
      const Buffer y = packed.load({matrix, left, step, width, depth});
      b.pipelined(turns, 0, [&](const Value& turn) {
        const Value first = top + turn * strip;
        const Value kept = (swapped ? turn : select(steps > 1, turn, 0)) * strip;
        const Buffer x = passing.load({matrix, first, step, strip, depth});
        b.gemm(x, y, sums.slice({{kept, kept + strip}, {}}),
               {passing.depth_first, !packed.depth_first, step == 0});
        if (swapped) return;
        b.when(step == steps - 1, [&] {
          b.parallel({strip, width}, [&](const Value& i, const Value& j) {
            product.store({matrix, first + i, left + j}, sums(kept + i, j));
          });
        });
      });
    });
    if (!swapped) return;
    b.parallel({width, turns * strip}, [&](const Value& i, const Value& j) {
      product.store({matrix, left + i, top + j}, sums(j, i));
    });
  });
}

struct CpuMatmul {
  DenseProduct form;
  tw::CpuTiles tiles;

  auto operator<=>(const CpuMatmul&) const = default;

  Function write() const {
    Builder b("matmul");
    write_for_cpu(b, form.declare(b), tiles, DType::Float32);
    return b.finish();
  }
};

}  // namespace

tw::CpuGemmPlan plan_on_cpu(const Call& call, const tw::CpuGemm& gemm) {
  return call.chosen(gemm, [&] {
    const Processor& processor = call.processor();
    return plan_cpu_gemm(gemm, processor.cpu, processor.units, processor.is_batch_invariant);
  });
}

void write_for_cpu(Builder& b, const Product& product, const tw::CpuTiles& tiles,
                   DType sums_dtype) {
  const Value height = b.scalar("height", DType::Int32);
  if (const auto* strips = std::get_if<tw::Strips>(&tiles))
    return write_strips(b, product, *strips, height, sums_dtype);
  const auto& tiling = std::get<GemmTiling>(tiles);
  for_each_tile(b, product.batch, product.m, product.n, tiling, [&](const Place& corner) {
    const Buffer sums = b.fragment("sums", sums_dtype, {tiling.m, tiling.n});
    b.fill(sums, 0);
    accumulate(b, product.left, product.right, corner, ceildiv(product.k, tiling.k), tiling, sums);
    store_tile(b, sums, corner, product.store);
  });
}

void multiply_on_cpu(Call& call, const Stored& a, const Stored& b, const Destination& to,
                     const tw::GemmShape& shape) {
  const tw::CpuGemmPlan plan =
      plan_on_cpu(call, {shape, a.tensor.dtype, a.storage.depth_first, !b.storage.depth_first});
  const CpuMatmul matmul{{a.storage, b.storage, to.form}, plan.tiles};
  call.run(matmul, a.tensor, b.tensor, to, plan.height);
}

}  // namespace tilewright::ops
