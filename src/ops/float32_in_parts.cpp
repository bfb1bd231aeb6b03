/// float32 on tensor cores.
///
/// A float32 is the exact sum of three bfloat16. Tensor cores round towards zero, so they never
/// hold a large sum: what a run of high parts has added moves on to a float32 total at once. The
/// lesser products have a sum of their own, and run meanwhile. Low by low is far under the last
/// bit.
///
/// Where one term outweighs the others, multiply-adds round just once. To match that, the total
/// must keep its additions' errors, and the products of middle by low count. That is slower, and is
/// done only if an operand is *spiky*: in some run, one number is nearly all there is.
///
/// bfloat16 has no bits below 2^-133, so both operands are first scaled up until the least
/// subnormal has its parts. All that can then go wrong is an infinity, from an overflow or from the
/// input, and that shows in the result. A tile with such a result is multiplied again, by
/// multiply-adds.

#include <algorithm>

#include "ops/dense_product.h"
#include "support/integer.h"

namespace tilewright::ops {
namespace {

enum Part : uint8_t { High, Middle, Low };
constexpr int kParts = 3;
constexpr std::pair<Part, Part> kLesser[] = {
    {High, Low}, {Middle, Middle}, {Low, High}, {High, Middle}, {Middle, High}};
constexpr int kTerms = 32;  ///< Along K, each part of so many terms lies together.
constexpr double kScale = 0x1p39;

Buffer declare_spiky(Builder& b) { return b.tensor("Spiky", DType::Int32, {1}); }

struct ClearSpiky {
  auto operator<=>(const ClearSpiky&) const = default;

  Function write() const {
    Builder b("clear_spiky");
    const Buffer Spiky = declare_spiky(b);
    b.kernel({1}, 32, [&](const Value&) { b.fill(Spiky, 0); });
    return b.finish();
  }
};

Value total_of(Builder& b, const Buffer& matrix) {
  const Buffer rows = b.fragment("rows", DType::Float32, {matrix.shape()[0]});
  const Buffer total = b.fragment("total", DType::Float32, {1});
  b.reduce(Reduction::Sum, matrix, rows);
  b.reduce(Reduction::Sum, rows, total);
  return total(0);
}

/// Whether in one of the first `whole` runs of a row, the others come to under 2^-8 of the largest.
Value has_spike(Builder& b, const Buffer& runs, const Value& whole) {
  const Values shape{runs.shape()[0], runs.shape()[1]};
  const Buffer sizes = b.fragment("sizes", DType::Float32, runs.shape());
  const Buffer most = b.fragment("most", DType::Float32, shape);
  const Buffer all = b.fragment("all", DType::Float32, shape);
  const Buffer spikes = b.fragment("spikes", DType::Float32, shape);
  b.parallel(runs.shape(), [&](const Value& i, const Value& run, const Value& k) {
    sizes(i, run, k) = abs(runs(i, run, k));
  });
  b.reduce(Reduction::Max, sizes, most);
  b.reduce(Reduction::Sum, sizes, all);
  b.parallel(shape, [&](const Value& i, const Value& run) {
    spikes(i, run) = run < whole && all(i, run) < most(i, run) * (1 + 0x1p-8);
  });
  return total_of(b, spikes) > 0;
}

struct Split {
  Storage storage;

  auto operator<=>(const Split&) const = default;

  Function write() const {
    Builder b("split_float32");
    const Value batch = storage.is_batched ? b.size("batch") : 1;
    const Value own = b.size("own"), depth = b.size("depth");
    const auto declare = [&](const std::string& name, DType dtype, const Value& terms) {
      const Values matrix = in_order(storage.depth_first, own, terms);
      return strided(b, name, dtype, storage.is_batched ? joined({batch}, matrix) : matrix);
    };
    const Buffer X = declare("X", DType::Float32, depth);
    const Buffer Parts =
        declare("Parts", DType::BFloat16, ceildiv(depth, kTerms) * (kParts * kTerms));
    const Buffer Spiky = declare_spiky(b);

    // Either way, a run lies within one warp.
    const int lines = storage.depth_first ? 64 : 16, runs = storage.depth_first ? 1 : 8;
    const int threads = storage.depth_first ? 32 : 256;
    const Values across =
        in_order(storage.depth_first, ceildiv(depth, runs * kTerms), ceildiv(own, lines));
    b.kernel(
        joined(across, {batch}), threads, [&](const Value& x, const Value& y, const Value& matrix) {
          const Values block = in_order(storage.depth_first, x, y);
          const auto at = [&](const Value& i, const Value& term) {
            return indices_in(X, matrix, in_order(storage.depth_first, block[1] * lines + i, term));
          };
          const Value first = block[0] * runs;
          const Buffer rest = b.fragment("rest", DType::Float32, {lines, runs, kTerms});
          b.parallel(rest.shape(), [&](const Value& i, const Value& run, const Value& k) {
            rest(i, run, k) = X.at(at(i, (first + run) * kTerms + k)) * kScale;
          });
          const Value is_spiky = has_spike(b, rest, depth / kTerms - first);
          for (int part = 0; part < kParts; ++part) {
            b.parallel(rest.shape(), [&](const Value& i, const Value& run, const Value& k) {
              Parts.at(at(i, ((first + run) * kParts + part) * kTerms + k)) = rest(i, run, k);
              rest(i, run, k) -= cast(DType::BFloat16, rest(i, run, k));
            });
          }
          b.when(is_spiky, [&] { b.atomic(Atomic::Or, Spiky, 1); });
        });
    return b.finish();
  }
};

Tensor parts_of(Call& call, const Stored& operand, const Tensor& spiky) {
  Shape shape = shape_of(operand.tensor);
  shape.end()[operand.storage.depth_first ? -2 : -1] =
      kParts * tw::round_up(operand.depth(), kTerms);
  const Tensor parts = call.temporary(tw::DType::BF16, shape, kLineBytes);
  call.run(Split{operand.storage}, operand.tensor, parts, spiky);
  return parts;
}

Slice part_of(const Buffer& tile, Part part, bool depth_first) {
  const Subscript terms{part * kTerms, (part + 1) * kTerms};
  return depth_first ? tile.slice({terms, {}}) : tile.slice({{}, terms});
}

void add_to(Builder& b, const Buffer& rest, const Buffer& sums) {
  b.parallel(sums.shape(), [&](const Value& i, const Value& j) { sums(i, j) += rest(i, j); });
}

/// The same, but it leaves in `rest` exactly what the rounding has lost: Dekker's two-sum.
void move_over(Builder& b, const Buffer& rest, const Buffer& sums) {
  b.parallel(sums.shape(), [&](const Value& i, const Value& j) {
    const Value x = sums(i, j), y = rest(i, j);
    const Value is_ordered = abs(x) >= abs(y);
    const Value larger = select(is_ordered, x, y), smaller = select(is_ordered, y, x);
    sums(i, j) = larger + smaller;
    rest(i, j) = smaller - (sums(i, j) - larger);
  });
}

struct MatmulInParts {
  DenseProduct form;
  GemmTiling tiling;

  auto operator<=>(const MatmulInParts&) const = default;

  Function write() const {
    Builder b("matmul_in_parts");
    const Product exact = form.declare(b);
    const Value runs = ceildiv(exact.k, kTerms), terms = runs * (kParts * kTerms);
    const Factor left =
        form.left.declare(b, "AParts", DType::BFloat16, exact.batch, exact.m, terms);
    const Factor right =
        form.right.declare(b, "BParts", DType::BFloat16, exact.batch, exact.n, terms);
    const Buffer Failed =
        b.tensor("Failed", DType::Int32,
                 {exact.batch, ceildiv(exact.m, tiling.m), ceildiv(exact.n, tiling.n)});
    const Buffer Spiky = declare_spiky(b);
    const auto has_failed = [&](const Place& place) {
      return Failed(place.matrix, place.row / tiling.m, place.column / tiling.n);
    };

    for_each_tile(b, exact.batch, exact.m, exact.n, tiling, [&](const Place& corner) {
      const Buffer sums = sum_of_parts(b, left, right, corner, runs, Spiky(0) != 0);
      const Value is_finite = isfinite(total_of(b, sums));
      has_failed(corner) = !is_finite;
      b.when(is_finite, [&] {
        store_tile(b, sums, corner, [&](const Place& place, const Value& total) {
          exact.store(place, total * (1 / (kScale * kScale)));
        });
      });
    });

    const GemmTiling again = exact_tiling(tiling.m);
    for_each_tile(b, exact.batch, exact.m, exact.n, again, [&](const Place& corner) {
      b.when(has_failed(corner) != 0, [&] { write_tile(b, exact, corner, again); });
    });
    return b.finish();
  }

  Buffer sum_of_parts(Builder& b, const Factor& left, const Factor& right, const Place& corner,
                      const Value& runs, const Value& is_spiky) const {
    // What the lesser sum loses grows with its length, so now and then it moves on too.
    constexpr int kLongestLesser = 64;
    const auto zeros = [&](const std::string& name) {
      const Buffer fragment = b.fragment(name, DType::Float32, {tiling.m, tiling.n});
      b.fill(fragment, 0);
      return fragment;
    };
    const Buffer sums = zeros("sums"), high = zeros("high"), lesser = zeros("lesser");
    b.pipelined(runs, tiling.stages, [&](const Value& run) {
      const Buffer x = left.load({corner.matrix, corner.row, run, tiling.m, tiling.k});
      const Buffer y = right.load({corner.matrix, corner.column, run, tiling.n, tiling.k});
      const auto add = [&](Part of_x, Part of_y, const Buffer& to, const Value& anew = false) {
        b.gemm(part_of(x, of_x, left.depth_first), part_of(y, of_y, right.depth_first), to,
               {left.depth_first, !right.depth_first, anew});
      };
      b.when(run % kLongestLesser == kLongestLesser - 1, [&] { move_over(b, lesser, sums); });
      b.when(is_spiky, [&] { add(Middle, Low, lesser), add(Low, Middle, lesser); });
      add(High, High, high, !is_spiky);
      for (const auto& [of_x, of_y] : kLesser) add(of_x, of_y, lesser);
      b.when_else(
          is_spiky, [&] { move_over(b, high, sums); }, [&] { add_to(b, high, sums); });
    });
    b.when(is_spiky, [&] { add_to(b, high, lesser); });
    add_to(b, lesser, sums);
    return sums;
  }
};

/// Their extents are multiples of those of `exact_tiling`.
GemmTiling tiling_for(const tw::GemmShape& shape, const Processor& processor) {
  constexpr int kDepth = kParts * kTerms;
  if (!processor.has_wgmma()) return {64, 64, kDepth, 3};
  constexpr GemmTiling kHopper[] = {
      {128, 128, kDepth, 4, 256}, {128, 64, kDepth, 5, 256}, {64, 64, kDepth, 6}};
  // Each tile costs as much as so many more rows and columns would.
  constexpr int64_t kOverhead = 16;
  return std::ranges::min(kHopper, {}, [&](const GemmTiling& t) {
    const int64_t tiles = shape.batch * tw::ceil_div(shape.m, t.m) * tw::ceil_div(shape.n, t.n);
    return tw::ceil_div(tiles, processor.units) * (t.m + kOverhead) * (t.n + kOverhead);
  });
}

}  // namespace

bool multiply_in_parts(Call& call, const Stored& a, const Stored& b, const Destination& to,
                       const tw::GemmShape& shape) {
  // Below these, splitting the operands and four more launches cost more than is gained.
  constexpr int64_t kLeastExtent = 64, kLeastTerms = 128, kLeastWorkPerSm = 1 << 19;
  constexpr int64_t kMostSmsOfTile = 6;
  const Processor& processor = call.processor();
  const tw::GpuTarget& gpu = processor.gpu.value();
  if (shape.element_bytes != 4 || !gpu.multiplies(tw::DType::BF16) || gpu.is_amd ||
      processor.is_batch_invariant || std::min(shape.m, shape.n) < kLeastExtent ||
      shape.k < kLeastTerms ||
      shape.batch * shape.m * shape.n < kLeastWorkPerSm * processor.units / shape.k)
    return false;
  const GemmTiling tiling = tiling_for(shape, processor);
  const Shape tiles{shape.batch, tw::ceil_div(shape.m, tiling.m), tw::ceil_div(shape.n, tiling.n)};
  // So few tiles end sooner if the other way splits their sums.
  if (tw::product(tiles) * kMostSmsOfTile < processor.units) return false;
  const Tensor failed = call.temporary(tw::DType::I32, tiles);
  const Tensor spiky = call.temporary(tw::DType::I32, {1});
  call.run(ClearSpiky{}, spiky);
  const Tensor left = parts_of(call, a, spiky);
  const Tensor right = parts_of(call, b, spiky);
  call.run(MatmulInParts{{a.storage, b.storage, to.form}, tiling}, a.tensor, b.tensor, to, left,
           right, failed, spiky);
  return true;
}

}  // namespace tilewright::ops
