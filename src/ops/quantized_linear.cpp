/// Activations times a quantized weight, which is decoded on its way to the tensor cores.

#include "ops/copies.h"
#include "ops/dense_product.h"
#include "ops/weight_reader.h"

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
    const WeightReader weight(b, form, "W", 1, n, k);
    const Store finish = epilogue.declare(b, {m, n});
    const Store store = [&](const Place& place, const Value& total) {
      finish(place, weight.times_row_scale(total, 0, place.column));
    };
    write_product(b, {1, m, n, k, rows, weight.without_row_scales().factor(), store}, tiling);
    return b.finish();
  }
};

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
  const WeightOperand w(call, weight, x.dtype);
  call.run(QuantizedLinear{w.form, to.form, w.form.tiling(call.processor(), extent(to.c, 0))},
           with_aligned_rows(call, as_matrix(call, x)), w.codes, w.scales, w.row_scales, to.bias,
           to.residual, to.c);
}

}  // namespace tilewright::ops
