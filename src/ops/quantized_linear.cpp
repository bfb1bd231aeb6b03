/// Activations times a quantized weight, which is decoded on its way to the tensor cores.

#include <optional>

#include "ops/copies.h"
#include "ops/dense_product.h"
#include "ops/few_rows.h"
#include "ops/weight_reader.h"
#include "support/integer.h"

namespace tilewright::ops {
namespace {

struct QuantizedLinear {
  WeightForm form;
  EpilogueForm epilogue;
  GemmTiling tiling;

  auto operator<=>(const QuantizedLinear&) const = default;

  Function write() const {
    Builder b("quantized_linear");
    const Value m = b.size("M"), n = b.size("N"), k = b.size("K");
    const Factor rows = Storage().declare(b, "X", form.dtype, 1, m, k);
    const WeightReader weight = WeightReader(b, form, "W", 1, n, k).deferring();
    const Store finish = epilogue.declare(b, {m, n});
    const Store store = [&](const Place& place, const Value& total) {
      finish(place, weight.completed(total, 0, place.column));
    };
    write_product(b, {1, m, n, k, rows, weight.factor(), store}, tiling);
    return b.finish();
  }
};

/// Blocks share a tile's terms where the tiles alone would leave the GPU idle. A second wave of
/// such blocks costs more than it gains.
int splits_that_fill(const Processor& processor, const WeightForm& form, const tw::GemmShape& shape,
                     const GemmTiling& tiling) {
  constexpr int64_t kShortestPart = 1024;
  const int64_t tiles = tw::ceil_div(shape.m, tiling.m) * tw::ceil_div(shape.n, tiling.n);
  const int64_t term_bytes = 2 * tiling.m + tiling.n / (has_four_bits(form.format.value()) ? 2 : 1);
  const bool two_fit = tiling.threads == 128 && 2 * term_bytes * tiling.k * tiling.stages <
                                                    processor.gpu->shared_bytes_per_sm;
  if (shape.m <= 16 && 4 * tiles <= processor.units && shape.k >= 4 * kShortestPart) return 4;
  return tiles * (two_fit ? 1 : 2) <= processor.units && shape.k >= 2 * kShortestPart ? 2 : 1;
}

GemmTiling tiling_for(const Processor& processor, const WeightForm& form,
                      const tw::GemmShape& shape) {
  constexpr int64_t kShortestForAnyRows = 8192;
  GemmTiling tiling = form.tiling(processor, shape.m);
  if (!processor.has_wgmma() || form.dtype == DType::Float32) return tiling;
  if (shape.m <= 8) tiling.m = 8;
  if (!processor.is_batch_invariant) {
    tiling.splits = splits_that_fill(processor, form, shape, tiling);
  } else if (shape.k >= kShortestForAnyRows && shape.n <= int64_t{64} * processor.units) {
    // Then all numbers of rows are split, and at the same term.
    const auto first_half = [&](int step) { return tw::round_up(shape.k, 2 * step) / 2; };
    tiling.splits = 2;
    if (first_half(tiling.k) != first_half(kRun)) tiling.k = kRun;
  }
  return tiling;
}

}  // namespace

void quantized_linear(Caller& caller, const Tensor& x, const Weight& weight,
                      const std::optional<Tensor>& bias) {
  require_rows("x", x, kFloats);
  weight.require({kAny, kAny}, x.dtype);
  Shape shape = shape_of(x);
  shape.back() = weight.shape()[1];
  require_shape("x", x, shape);
  shape.back() = weight.shape()[0];

  Call call(caller, weight.among({{"x", x}, {"bias", bias}}));
  const Destination to = rows_with(call, {bias}, x.dtype, shape);
  if (to.c.empty()) return;
  const Tensor rows = with_aligned_rows(call, as_matrix(call, x));
  const tw::GemmShape sizes{1, extent(rows, 0), extent(to.c, 1), extent(rows, 1), bytes(x.dtype)};
  const auto shares = FewRows::shares_for(call.processor(), weight, sizes);
  const WeightOperand w(call, weight, x.dtype, shares ? Reading::ByThreads : Reading::InTiles);
  const auto run = [&](const auto& program) {
    call.run(program, rows, w.codes, w.scales, w.row_scales, to);
  };
  if (shares) return run(FewRows{w.form, to.form, *shares});
  run(QuantizedLinear{w.form, to.form, tiling_for(call.processor(), w.form, sizes)});
}

}  // namespace tilewright::ops
