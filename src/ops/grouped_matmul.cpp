/// The products of a mixture of experts: each run of rows meets its own weights.

#include <algorithm>
#include <bit>
#include <limits>

#include "ops/copies.h"
#include "ops/operations.h"
#include "ops/product.h"
#include "support/integer.h"

namespace tilewright::ops {
namespace {

/// So many tiles of rows go first, so that neighbouring blocks read the same weights.
constexpr int kBand = 8;

struct GroupedMatmul {
  int experts, n, k;
  DType dtype, index;
  GemmTiling tiling;

  auto operator<=>(const GroupedMatmul&) const = default;

  Function write() const {
    Builder b("grouped_matmul");
    const Value m = b.size("M"), planned = b.size("planned");
    const Buffer X = strided(b, "X", dtype, {m, k});
    const Buffer W = strided(b, "W", dtype, {experts, n, k});
    const Buffer Ends = b.tensor("Ends", index, {experts});
    const Buffer Plan = b.tensor("Plan", DType::Int32, {planned, 3});
    const Buffer Y = strided(b, "Y", dtype, {m, n});

    b.kernel({ceildiv(planned, 128)}, 128, [&](const Value& block) {
      b.parallel({128}, [&](const Value& i) { plan_tile(b, Ends, m, Plan, block * 128 + i); });
    });
    const Values grid{kBand, ceildiv(n, tiling.n), planned / kBand};
    b.kernel(
        grid, tiling.threads, [&](const Value& within, const Value& column, const Value& band) {
          const Value tile = band * kBand + within, end = Plan(tile, 2);
          const Place corner{Plan(tile, 0), Plan(tile, 1), column * tiling.n};
          const Buffer sums = b.fragment("sums", DType::Float32, {tiling.m, tiling.n});
          b.fill(sums, select(corner.matrix > experts, std::numeric_limits<float>::quiet_NaN(), 0));
          accumulate(b, Factor::of(b, X, "x", false), Factor::of(b, W, "w", false), corner,
                     select(corner.matrix < experts, ceildiv(k, tiling.k), 0), tiling, sums);
          // Through shared memory, so that a part of a tile has wide stores too.
          b.when(corner.row < end, [&] {
            const Buffer staged = b.shared("staged", dtype, sums.shape());
            b.copy(sums, staged);
            b.parallel(sums.shape(), [&](const Value& i, const Value& j) {
              b.when(corner.row + i < end,
                     [&] { Y(corner.row + i, corner.column + j) = staged(i, j); });
            });
          });
        });
    return b.finish();
  }

  /// Gives a tile its expert, its first row, and its expert's end.
  ///
  /// Rows after the last expert's are a group as well. Spare tiles come last, so that those which
  /// share operands run side by side. If the ends are wrong, every tile has the expert `experts +
  /// 1`.
  void plan_tile(Builder& b, const Buffer& Ends, const Value& m, const Buffer& Plan,
                 const Value& tile) const {
    const auto assign = [&](const Value& expert, const Value& first, const Value& end) {
      Plan(tile, 0) = expert, Plan(tile, 1) = first, Plan(tile, 2) = end;
    };
    const Element left = b.variable("left", DType::Int32, tile);
    const Element start = b.variable("start", DType::Int32);
    const Element is_valid = b.variable("is_valid", DType::Bool, true);
    assign(experts, 0, 0);
    b.serial(experts + 1, [&](const Value& group) {
      const Value given = Ends(group), first = start, before = left;
      const Value end = cast(DType::Int32, select(group < experts, min(max(given, first), m), m));
      const Value count = ceildiv(end - first, tiling.m);
      b.when(0 <= before && before < count, [&] { assign(group, first + before * tiling.m, end); });
      is_valid = is_valid && (group == experts || given == end);
      left = before - count, start = end;
    });
    b.expect(is_valid, "'offsets' falls, or leaves the rows of 'x'");
    b.when(!is_valid, [&] { Plan(tile, 0) = experts + 1; });
  }
};

/// Few rows to an expert leave only its weights to be read, by many blocks with many stages.
GemmTiling tiling_for(const Processor& processor, int64_t rows_each, int columns, int element) {
  const int usual =
      static_cast<int>(std::bit_ceil<uint64_t>(std::clamp<int64_t>(rows_each, 8, 128)));
  if (!processor.gpu) return {usual, 128, 256};
  if (element == 4) return {std::min(2 * usual, 64), 64, 32, 3};
  if (usual <= 16 && processor.has_wgmma()) return {2 * usual, 128, 128, 4};
  if (usual <= 64) return {64, 128, 64, 4};
  if (!processor.has_wgmma()) return {128, 128, 64, 3, 256};
  const bool is_wide = 10 * tw::round_up(columns, 256) <= int64_t{11} * columns;
  return {128, is_wide ? 256 : 128, 64, 4, 256};
}

}  // namespace

void grouped_matmul(Caller& caller, const Tensor& x, const Tensor& weight, const Tensor& offsets) {
  require_dtype("x", x, kFloats);
  require_shape("x", x, {kAny, kAny});
  require("weight", weight, {kAny, kAny, extent(x, 1)}, x.dtype);
  require_dtype("offsets", offsets, std::array{tw::DType::I32, tw::DType::I64});
  require_shape("offsets", offsets, {extent(weight, 0)});
  const int64_t rows = extent(x, 0);
  const int experts = compiled_size("weight", weight, 0), n = compiled_size("weight", weight, 1);

  Call call(caller, {{"x", x}, {"weight", weight}, {"offsets", offsets}});
  const Tensor y = writable_matrix("out", call.result(x.dtype, {rows, n}));
  if (y.empty()) return;
  const GemmTiling tiling =
      tiling_for(call.processor(), tw::ceil_div(rows, std::max(experts, 1)), n, bytes(x.dtype));
  const Tensor plan =
      call.temporary(tw::DType::I32, {tw::round_up(rows / tiling.m + experts + 1, kBand), 3});
  call.run(GroupedMatmul{experts, n, compiled_size("x", x, 1), published(x.dtype),
                         published(offsets.dtype), tiling},
           with_dense_rows(call, x), with_dense_rows(call, weight), dense(call, offsets), plan, y);
}

}  // namespace tilewright::ops
