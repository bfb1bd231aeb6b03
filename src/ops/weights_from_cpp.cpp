/// The functions of tilewright/weights.h.

#include "ops/from_cpp.h"
#include "ops/weights.h"

namespace tilewright::ops {

QuantizedTensors tensors_of(const QuantizedWeight& weight) {
  return {internal(weight.codes), internal(weight.scales), weight.format, weight.depth,
          tensor_of(weight.global_scale)};
}

void quantize(const Execution& on, const Array& weight, const QuantizedWeight& out) {
  run(on, {out.codes, out.scales}, [&](Caller& call) {
    const Weight quantized("out", tensors_of(out));
    require_shape("weight", internal(weight), quantized.shape());
    call.results[2] = tensor_of(out.global_scale);
    quantize(call, internal(weight), out.format, quantized.block());
  });
}

void dequantize(const Execution& on, const QuantizedWeight& weight, const Array& out) {
  run(on, {out}, [&](Caller& call) {
    dequantize(call, {"weight", tensors_of(weight)}, internal(out.dtype()));
  });
}

void quantized_linear(const Execution& on, const Array& x, const QuantizedWeight& weight,
                      const Array& out, const std::optional<Array>& bias) {
  run(on, {out}, [&](Caller& call) {
    quantized_linear(call, internal(x), {"weight", tensors_of(weight)}, tensor_of(bias));
  });
}

}  // namespace tilewright::ops
