/// The product of 8-bit matrices that have scales.
///
/// Tensor cores keep only about 14 bits of a sum of 8-bit floats. So such a sum starts anew after
/// each 128 terms, and its parts are added up in float32. That is also where the scales of blocks
/// come in.

#include <optional>

#include "cost/gemm_tilings.h"
#include "ops/copies.h"
#include "ops/cpu_product.h"
#include "support/integer.h"

namespace tilewright::ops {
namespace {

constexpr int kBlock = 128;
constexpr int kBlocksAtOnce = 16;  ///< The scales of so many blocks along K are loaded at once.
constexpr int64_t kMostInt8Terms = (1 << 17) - 1;

enum class Scales : uint8_t { One, Rows, Blocks, TransposedBlocks };

struct ScaledMatmul {
  DType a_dtype, b_dtype;
  Scales a_scales, b_scales;
  EpilogueForm epilogue;
  GemmTiling tiling;
  std::optional<tw::CpuTiles> cpu_tiles{};  ///< If set, these take the tiling's place.

  auto operator<=>(const ScaledMatmul&) const = default;

  Function write() const {
    Builder b("scaled_matmul");
    const Value m = b.size("M"), n = b.size("N"), k = b.size("K");
    const Factor left = Storage().declare(b, "A", a_dtype, 1, m, k);
    const Factor right = Storage().declare(b, "B", b_dtype, 1, n, k);
    const auto scales = [&](const std::string& name) {
      const Values sizes{b.size("size"), b.size("size")};
      return strided(b, name, DType::Float32,
                     b_scales == Scales::Blocks ? sizes : Values{sizes[0]});
    };
    const Operands operands{left, right, scales("AScale"), scales("BScale"), ceildiv(k, kBlock)};
    const Store store = epilogue.declare(b, {m, n});
    if (cpu_tiles) {
      write_for_cpu(b, {1, m, n, k, left, right, scaled(operands, store)}, *cpu_tiles,
                    DType::Int32);
      return b.finish();
    }
    for_each_tile(b, 1, m, n, tiling, [&](const Place& corner) {
      b_scales == Scales::Blocks ? by_blocks(b, operands, corner, store)
                                 : by_rows(b, operands, corner, store);
    });
    return b.finish();
  }

  struct Operands {
    Factor left, right;
    Buffer AScale, BScale;
    Value blocks;  ///< Along K.
  };

  Store scaled(const Operands& of, const Store& store) const {
    return [=, this](const Place& place, const Value& total) {
      const Value own = of.AScale(a_scales == Scales::Rows ? place.row : 0);
      store(place, b_scales == Scales::Rows ? total * own * of.BScale(place.column)
                                            : total * (own * of.BScale(0)));
    };
  }

  Buffer accumulator(Builder& b, const std::string& name, bool is_float) const {
    return b.fragment(name, is_float ? DType::Float32 : DType::Int32, {tiling.m, tiling.n});
  }

  /// Adds `weighted(a block's sum, its row, its number from the first)` for so many blocks.
  void add_blocks(Builder& b, const Operands& of, const Place& corner, const Value& first,
                  const Value& count, const Buffer& sums,
                  const std::function<Value(Value, Value, Value)>& weighted) const {
    const int at_once = tiling.k / kBlock;
    b.pipelined(ceildiv(count, at_once), tiling.stages, [&](const Value& turn) {
      std::vector<Buffer> parts;
      for (int p = 0; p < at_once; ++p) {
        const Value block = first + turn * at_once + p;
        const Buffer x = of.left.load({0, corner.row, block, tiling.m, kBlock});
        const Buffer y = of.right.load({0, corner.column, block, tiling.n, kBlock});
        parts.push_back(accumulator(b, "part", a_dtype != DType::Int8));
        b.gemm(x, y, parts.back(), {.transpose_b = true, .clear = true});
      }
      for (int p = 0; p < at_once; ++p) {
        b.parallel(sums.shape(), [&](const Value& i, const Value& j) {
          sums(i, j) += weighted(parts[p](i, j), i, turn * at_once + p);
        });
      }
    });
  }

  void by_blocks(Builder& b, const Operands& of, const Place& corner, const Store& store) const {
    const bool is_transposed = a_scales == Scales::TransposedBlocks;
    const Buffer sums = accumulator(b, "sums", true);
    b.fill(sums, 0);
    b.pipelined(ceildiv(of.blocks, kBlocksAtOnce), 2, [&](const Value& run) {
      const Value first = run * kBlocksAtOnce;
      const Buffer of_a =
          b.shared("a_scale", DType::Float32, in_order(is_transposed, tiling.m, kBlocksAtOnce));
      const Buffer of_b = b.shared("b_scale", DType::Float32, {kBlocksAtOnce});
      b.copy(of.AScale.at(in_order(is_transposed, corner.row, first)), of_a);
      b.copy(of.BScale(corner.column / kBlock, first), of_b);
      add_blocks(b, of, corner, first, min(of.blocks - first, kBlocksAtOnce), sums,
                 [&](const Value& part, const Value& i, const Value& block) {
                   return part * (of_a.at(in_order(is_transposed, i, block)) * of_b(block));
                 });
    });
    store_tile(b, sums, corner, store);
  }

  void by_rows(Builder& b, const Operands& of, const Place& corner, const Store& store) const {
    const Buffer of_column = b.shared("b_scale", DType::Float32, {tiling.n});
    const Buffer of_row = b.fragment("factor", DType::Float32, {tiling.m});
    if (b_scales == Scales::Rows) b.copy(of.BScale(corner.column), of_column);
    b.parallel({tiling.m}, [&](const Value& i) {
      const Value own = of.AScale(a_scales == Scales::Rows ? corner.row + i : 0);
      of_row(i) = b_scales == Scales::One ? own * of.BScale(0) : own;
    });
    const Buffer sums = accumulator(b, "sums", a_dtype != DType::Int8);
    b.fill(sums, 0);
    if (a_dtype == DType::Int8) {
      accumulate(b, of.left, of.right, corner, ceildiv(of.blocks, tiling.k / kBlock), tiling, sums);
    } else {
      add_blocks(b, of, corner, 0, of.blocks, sums,
                 [](const Value& part, const Value&, const Value&) { return part; });
    }
    b.parallel(sums.shape(), [&](const Value& i, const Value& j) {
      const Value x = sums(i, j) * of_row(i);
      store({0, corner.row + i, corner.column + j},
            b_scales == Scales::Rows ? x * of_column(j) : x);
    });
  }
};

/// A scale that is one number, or one for each of so many rows, as a vector.
Tensor as_vector(std::string_view name, const Tensor& scale, int64_t rows) {
  if (scale.rank == 0) return with_axis(scale, 0);
  if (shape_of(scale) != Shape{1}) require_shape(name, scale, {rows});
  return scale;
}

GemmTiling tiling_for(const Call& call, const tw::GemmShape& shape, bool has_blocks) {
  const auto& gpu = call.processor().gpu;
  if (!gpu) return {shape.m <= 16 ? 16 : 128, 128, 128};
  return call.chosen(std::pair(shape, has_blocks), [&] {
    return best_gemm_tiling(shape, scaled_gemm_tilings(has_blocks, gpu.value()), gpu.value(),
                            call.processor().gemm_costs);
  });
}

}  // namespace

void scaled_matmul(Caller& caller, const Tensor& a, const Tensor& b, const Tensor& a_scale,
                   const Tensor& b_scale, const std::optional<Tensor>& bias, tw::DType dtype) {
  using enum tw::DType;
  static constexpr std::array kNarrow{E4M3, E5M2, I8};
  require_dtype("a", a, kNarrow);
  require_shape("a", a, {kAny, kAny});
  require_dtype("b", b, a.dtype == I8 ? std::span(kNarrow).last(1) : std::span(kNarrow).first(2));
  require_shape("b", b, {kAny, extent(a, 1)});
  require_dtype("a_scale", a_scale, std::array{F32});
  require_dtype("b_scale", b_scale, std::array{F32});
  const int64_t m = extent(a, 0), n = extent(b, 0), k = extent(a, 1);

  Tensor of_a = a_scale;
  Tensor of_b = b_scale;
  Scales a_scales = Scales::Blocks;
  Scales b_scales = Scales::Blocks;
  if (a_scale.rank == 2) {
    require_shape("a_scale", a_scale, {m, tw::ceil_div(k, kBlock)});
    require_shape("b_scale", b_scale, {tw::ceil_div(n, kBlock), tw::ceil_div(k, kBlock)});
    if (!has_dense_rows(of_a)) of_a = transposed(of_a), a_scales = Scales::TransposedBlocks;
  } else {
    of_a = as_vector("a_scale", a_scale, m);
    of_b = as_vector("b_scale", b_scale, n);
    a_scales = extent(of_a, 0) == 1 ? Scales::One : Scales::Rows;
    b_scales = extent(of_b, 0) == 1 ? Scales::One : Scales::Rows;
    if (a.dtype == I8 && k > kMostInt8Terms)
      refuse("a sum of ", k, " products of int8 could overflow; use block scales");
  }

  Call call(caller,
            {{"a", a}, {"b", b}, {"a_scale", a_scale}, {"b_scale", b_scale}, {"bias", bias}});
  const Destination to = rows_with(call, {bias}, dtype, {m, n});
  if (to.c.empty()) return;
  const Tensor left = with_aligned_rows(call, a);
  const Tensor right = with_aligned_rows(call, b);
  const tw::GemmShape shape{1, m, n, k, 1, as_operand(left), as_operand(right)};
  ScaledMatmul form{published(a.dtype),
                    published(b.dtype),
                    a_scales,
                    b_scales,
                    to.form,
                    tiling_for(call, shape, b_scales == Scales::Blocks)};
  const auto run = [&](auto... more) {
    call.run(form, left, right, with_dense_rows(call, of_a), with_dense_rows(call, of_b), to,
             more...);
  };
  if (a.dtype != I8 || b_scales == Scales::Blocks || call.processor().gpu) return run();
  const CpuPlan plan = plan_on_cpu(call, {shape, I8, false, true});
  form.tiling = {};
  form.cpu_tiles = plan.tiles;
  run(plan);
}

}  // namespace tilewright::ops
