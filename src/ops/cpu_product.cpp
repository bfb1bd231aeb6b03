#include "ops/cpu_product.h"

#include <tuple>
#include <variant>

#include "cost/cpu_gemm.h"

namespace tilewright::ops {
namespace {

/// A block has `height` strips, so any number of rows is shared evenly.
void write_strips(Builder& b, const Product& product, const tw::Strips& strips,
                  const Value& height) {
  const bool swapped = strips.swapped;
  const int strip = strips.rows, width = strips.columns, depth = strips.depth;
  const Factor& passing = swapped ? product.right : product.left;
  const Factor& packed = swapped ? product.left : product.right;
  const Value& rows = swapped ? product.n : product.m;
  const Value& columns = swapped ? product.m : product.n;

  const Values grid{ceildiv(columns, width), ceildiv(rows, height * strip), product.batch};
  b.kernel(grid, 1, [&](const Value& column, const Value& band, const Value& matrix) {
    const Value left = column * width, top = band * height * strip;
    const Buffer sums = b.shared("sums", DType::Float32, {strips.most * strip, width});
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
  std::variant<GemmTiling, tw::Strips> tiles;

  auto operator<=>(const CpuMatmul&) const = default;

  Function write() const {
    Builder b("matmul");
    const Product product = form.declare(b);
    if (const auto* strips = std::get_if<tw::Strips>(&tiles)) {
      write_strips(b, product, *strips, b.scalar("height", DType::Int32));
    } else {
      write_product(b, product, std::get<GemmTiling>(tiles));
    }
    return b.finish();
  }
};

}  // namespace

void multiply_on_cpu(Call& call, const Stored& a, const Stored& b, const Destination& to,
                     const tw::GemmShape& shape) {
  const std::tuple key(shape, a.storage.depth_first, !b.storage.depth_first);
  const tw::CpuGemmPlan plan = call.chosen(key, [&] {
    return plan_cpu_gemm(shape, a.storage.depth_first, !b.storage.depth_first, call.processor().cpu,
                         call.processor().units);
  });
  const CpuMatmul matmul{{a.storage, b.storage, to.form}, plan.tiles};
  if (std::holds_alternative<tw::Strips>(plan.tiles))
    return call.run(matmul, a.tensor, b.tensor, to.bias, to.residual, to.c, plan.height);
  call.run(matmul, a.tensor, b.tensor, to.bias, to.residual, to.c);
}

}  // namespace tilewright::ops
