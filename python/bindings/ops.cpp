#include <nanobind/stl/array.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/string_view.h>

#include <nanobind/stl/tuple.h>
#include "op_call.h"
#include "ops/moe.h"
#include "ops/operations.h"
#include "weights.h"

namespace tw::python {
namespace {

using Pair = std::array<int, 2>;

nb::object matmul(Object a, Object b, Object bias, Object activation, Object out) {
  OpCall call;
  const Tensor first = call.read("a", a);
  return call.run([](auto&... all) { ops::matmul(all...); }, out, first, call.read("b", b),
                  ops::Extras{call.optional("bias", bias), activation_of(activation)});
}

nb::object linear(Object x, Object weight, Object bias, Object activation, Object residual,
                  Object out) {
  OpCall call;
  const Tensor first = call.read("x", x);
  return call.run([](auto&... all) { ops::linear(all...); }, out, first,
                  call.read("weight", weight),
                  ops::Extras{call.optional("bias", bias), activation_of(activation),
                              call.optional("residual", residual)});
}

nb::object grouped_matmul(Object x, Object weight, Object offsets, Object out) {
  OpCall call;
  const Tensor first = call.read("x", x);
  return call.run([](auto&... all) { ops::grouped_matmul(all...); }, out, first,
                  call.read("weight", weight), call.read("offsets", offsets));
}

nb::object sparsify(Object weight) {
  OpCall call;
  return call.run([](auto&... all) { ops::sparsify(all...); }, nb::none(),
                  call.read("weight", weight));
}

nb::object sparse_linear(Object x, Object values, Object metadata, Object bias, Object activation,
                         Object residual, Object out) {
  OpCall call;
  const Tensor first = call.read("x", x);
  return call.run([](auto&... all) { ops::sparse_linear(all...); }, out, first,
                  call.read("values", values), call.read("metadata", metadata),
                  ops::Extras{call.optional("bias", bias), activation_of(activation),
                              call.optional("residual", residual)});
}

using Layer = std::array<Object, 6>;

ops::ExpertLayer read_layer(OpCall& call, const Layer& layer) {
  const auto& [x, gate_up, down, experts, weights, activation] = layer;
  return {call.read("x", x),
          read_weight(call, "gate_up", gate_up),
          read_weight(call, "down", down),
          call.read("experts", experts),
          call.read("weights", weights),
          activation_of(activation)};
}

nb::object moe(const Layer& layer, bool keeps, Object out) {
  OpCall call;
  return call.run([](auto&... all) { ops::moe(all...); }, out, read_layer(call, layer), keeps);
}

nb::object moe_backward(Object grad, const Layer& parts, Object hidden, bool learns) {
  OpCall call;
  const ops::ExpertLayer layer = read_layer(call, parts);
  return call.run([](auto&... all) { ops::moe_backward(all...); }, nb::none(),
                  call.read("grad", grad), layer, call.read("hidden", hidden), learns);
}

using Sweep = std::tuple<Pair, Pair, Pair, int>;

ops::Sweep sweep_of(const Sweep& sweep) {
  return std::apply([](auto... parts) { return ops::Sweep{parts...}; }, sweep);
}

nb::object conv2d(Object x, Object weight, Object bias, const Sweep& sweep, Object activation,
                  Object out) {
  OpCall call;
  const Tensor first = call.read("x", x);
  return call.run([](auto&... all) { ops::conv2d(all...); }, out, first,
                  call.read("weight", weight), sweep_of(sweep),
                  ops::Extras{call.optional("bias", bias), activation_of(activation)});
}

nb::object conv2d_input_gradient(Object grad, Object weight, Pair size, const Sweep& sweep,
                                 Object out) {
  OpCall call;
  const Tensor first = call.read("grad", grad);
  return call.run([](auto&... all) { ops::conv2d_input_gradient(all...); }, out, first,
                  call.read("weight", weight), size, sweep_of(sweep));
}

nb::object conv2d_weight_gradient(Object grad, Object x, Pair size, const Sweep& sweep,
                                  Object out) {
  OpCall call;
  const Tensor first = call.read("grad", grad);
  return call.run([](auto&... all) { ops::conv2d_weight_gradient(all...); }, out, first,
                  call.read("x", x), size, sweep_of(sweep));
}

nb::object scaled_matmul(Object a, Object b, Object a_scale, Object b_scale, Object bias,
                         const std::string& dtype, Object out) {
  OpCall call;
  const Tensor first = call.read("a", a);
  return call.run([](auto&... all) { ops::scaled_matmul(all...); }, out, first, call.read("b", b),
                  call.read("a_scale", a_scale), call.read("b_scale", b_scale),
                  call.optional("bias", bias), parse_dtype(dtype).value());
}

int torchs_part(const nb::tuple& values, const nb::dict& named) {
  TorchsPart most = TorchsPart::None;
  for (const nb::handle value : values) most = std::max(most, torchs_part_in(value));
  for (const auto [name, value] : named) most = std::max(most, torchs_part_in(value));
  return static_cast<int>(most);
}

}  // namespace

ops::Activation activation_of(nb::handle name) {
  constexpr std::array<std::string_view, 4> kNames{"relu", "gelu", "gelu_tanh", "silu"};
  if (name.is_none()) return ops::Activation::None;
  const size_t position = position_of(name, kNames);
  if (position == kNames.size()) {
    ops::refuse("unknown activation ", nb::repr(name).c_str(), "; the known ones are None, '",
                join(kNames, "', '"), '\'');
  }
  return static_cast<ops::Activation>(position + 1);
}

void bind_ops(nb::module_& parent) {
  nb::module_ module = parent.def_submodule("ops");
  define(module, "matmul", matmul);
  define(module, "linear", linear);
  define(module, "grouped_matmul", grouped_matmul);
  define(module, "sparsify", sparsify);
  define(module, "sparse_linear", sparse_linear);
  define(module, "moe", moe);
  define(module, "moe_backward", moe_backward);
  define(module, "conv2d", conv2d);
  define(module, "conv2d_input_gradient", conv2d_input_gradient);
  define(module, "conv2d_weight_gradient", conv2d_weight_gradient);
  define(module, "scaled_matmul", scaled_matmul);
  bind_row_ops(module);
  bind_weights(module);
  bind_attention_ops(module);
  bind_repeats(module);
  module.def("torchs_part", torchs_part);
}

}  // namespace tw::python
