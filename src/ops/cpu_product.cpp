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

void write_panels(Builder& b, const Product& product, const tw::Panels& block, const Value& height,
                  const Value& width, const Value& depth) {
  using tw::Panels;
  const int strip = block.rows, panel = block.columns, chunk = Panels::kTerms;
  const int slots = Panels::kMostSums / (strip * panel);
  // These bounds spare the tiles' indices their tests, and keep the tensors' in 32 bits.
  const auto within = [&](const std::string& name, const Value& count, int most) {
    return b.let(name, max(min(count, most), 1));
  };
  const auto start = [&](const std::string& name, const Value& place, const Value& size) {
    return b.let(name, cast(DType::Int32, max(min(place, size), 0)));
  };

  const Values grid{ceildiv(product.n, max(width, 1) * panel), ceildiv(product.m, height * strip),
                    product.batch};
  b.kernel(grid, 1, [&](const Value& column, const Value& band, const Value& matrix) {
    const Value left = start("left", column * width * panel, product.n);
    const Value top = start("top", band * height * strip, product.m);
    const Value panels = within("panels", min(width, ceildiv(product.n - left, panel)), block.most);
    const Value turns = within("turns", min(height, ceildiv(product.m - top, strip)), slots);
    const Value terms = within("chunks", depth, Panels::kMostDepth / chunk) * chunk;
    const Value steps = b.let("steps", max(ceildiv(product.k, terms), 1));
    const Buffer sums = b.shared("sums", DType::Float32, {slots * strip, panel});

    b.pipelined(steps, 0, [&](const Value& step) {
      const Value term = start("term", step * terms, product.k);
      const Value chunks = within("chunks", min(depth, ceildiv(product.k - term, chunk)),
                                  Panels::kMostDepth / chunk);
      const auto load = [&](const Factor& factor, const Value& first, const Value& count, int each,
                            int room) {
        // A transposed operand is turned in squares, which are two chunks deep.
        const Piece::Corner used{term, count, ceildiv(chunks, 2) * 2 * chunk, each};
        return factor.load({matrix, first, step, room, Panels::kMostDepth, used});
      };
      const Buffer y = load(product.right, left, panels, panel, block.most * panel);
      b.pipelined(turns, 0, [&](const Value& turn) {
        const Value first = top + turn * strip;
        const Buffer x = load(product.left, first, 1, strip, strip);
        b.serial(panels, [&](const Value& p) {
          const Value row =
              (within("slot", select(steps > 1, turn * panels + p, 0) + 1, slots) - 1) * strip;
          b.serial(chunks, [&](const Value& c) {
            const Subscript along{c * chunk, (c + 1) * chunk}, across{p * panel, (p + 1) * panel};
            b.gemm(x.slice({{}, along}),
                   product.right.depth_first ? y.slice({along, across}) : y.slice({across, along}),
                   sums.slice({{row, row + strip}, {}}),
                   {false, !product.right.depth_first, step == 0 && c == 0});
          });
          // So few stores at a time go on to memory while the next panel is multiplied.
          b.when(step == steps - 1, [&] {
            b.parallel({strip, panel}, [&](const Value& i, const Value& j) {
              product.store({matrix, first + i, left + p * panel + j}, sums(row + i, j));
            });
          });
        });
      });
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

CpuPlan plan_on_cpu(const Call& call, const tw::CpuGemm& gemm) {
  return call.chosen(gemm, [&] {
    const Processor& processor = call.processor();
    return CpuPlan{
        plan_cpu_gemm(gemm, processor.cpu, processor.units, processor.is_batch_invariant)};
  });
}

void write_for_cpu(Builder& b, const Product& product, const tw::CpuTiles& tiles,
                   DType sums_dtype) {
  const Value height = b.scalar("height", DType::Int32);
  const Value width = b.scalar("width", DType::Int32), depth = b.scalar("depth", DType::Int32);
  if (const auto* panels = std::get_if<tw::Panels>(&tiles))
    return write_panels(b, product, *panels, height, width, depth);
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
  const CpuPlan plan =
      plan_on_cpu(call, {shape, a.tensor.dtype, a.storage.depth_first, !b.storage.depth_first});
  const CpuMatmul matmul{{a.storage, b.storage, to.form}, plan.tiles};
  call.run(matmul, a.tensor, b.tensor, to, plan);
}

}  // namespace tilewright::ops
