/// The functions of tilewright/weights.h.

#include "ops/from_cpp.h"
#include "ops/weights.h"

namespace tilewright::ops {
namespace {

FourBitWeight tensors_of(const QuantizedWeight& weight) {
  return {internal(weight.codes), internal(weight.scales), weight.format, weight.depth};
}

}  // namespace

void quantize(const Execution& on, const Array& weight, const QuantizedWeight& out) {
  run(on, {out.codes, out.scales}, [&](Caller& call) {
    require_shape("weight", internal(weight), {kAny, out.depth});
    quantize(call, internal(weight), out.format, group_of(tensors_of(out)));
  });
}

void quantized_linear(const Execution& on, const Array& x, const QuantizedWeight& weight,
                      const Array& out, const std::optional<Array>& bias) {
  run(on, {out}, [&](Caller& call) {
    quantized_linear(call, internal(x), tensors_of(weight), tensor_of(bias));
  });
}

void dequantize(const Execution& on, const QuantizedWeight& weight, const Array& out) {
  run(on, {out}, [&](Caller& call) { dequantize(call, tensors_of(weight)); });
}

}  // namespace tilewright::ops
