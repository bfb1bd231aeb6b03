#include "ops/weights.h"

#include "op_call.h"

namespace tw::python {
namespace {

ops::WeightFormat format_of(nb::handle name) {
  const size_t position = position_of<2>(name, {"int4", "fp4"});
  if (position == 2)
    ops::refuse("unknown format ", nb::repr(name).c_str(), "; the known ones are 'int4' and 'fp4'");
  return static_cast<ops::WeightFormat>(position);
}

nb::object quantize(Object weight, Object format, int64_t group) {
  OpCall call;
  return call.run([](auto&... all) { ops::quantize(all...); }, nb::none(),
                  call.read("weight", weight), format_of(format), group);
}

nb::object quantized_linear(Object x, Object codes, Object scales, Object format, int64_t depth,
                            Object bias, Object out) {
  OpCall call;
  const Tensor first = call.read("x", x);
  const ops::FourBitWeight weight{call.read("weight.codes", codes),
                                  call.read("weight.scales", scales), format_of(format), depth};
  return call.run([](auto&... all) { ops::quantized_linear(all...); }, out, first, weight,
                  call.optional("bias", bias));
}

nb::object dequantize(Object codes, Object scales, Object format, int64_t depth, Object out) {
  OpCall call;
  const ops::FourBitWeight weight{call.read("weight.codes", codes),
                                  call.read("weight.scales", scales), format_of(format), depth};
  return call.run([](auto&... all) { ops::dequantize(all...); }, out, weight);
}

}  // namespace

void bind_weights(nb::module_& module) {
  define(module, "quantize", quantize);
  define(module, "quantized_linear", quantized_linear);
  define(module, "dequantize", dequantize);
}

}  // namespace tw::python
