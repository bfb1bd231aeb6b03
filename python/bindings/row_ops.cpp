#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>

#include "op_call.h"
#include "ops/rows/operations.h"

namespace tw::python {
namespace {

double number_of(std::string_view name, Object value) {
  const double number = PyFloat_AsDouble(value.ptr());
  if (number != -1 || PyErr_Occurred() == nullptr) return number;
  PyErr_Clear();
  throw ArgumentTypeError(cat('\'', name, "' must be a number, not ", nb::repr(value).c_str()));
}

ops::Loss loss_of(Object ignore_index, Object reduction) {
  constexpr std::array<std::string_view, 3> kNames{"mean", "sum", "none"};
  const size_t position = position_of(reduction, kNames);
  if (position == kNames.size())
    ops::refuse("'reduction' is ", nb::repr(reduction).c_str(),
                ", but must be 'mean', 'sum' or 'none'");
  int64_t ignored = 0;
  if (!nb::try_cast(ignore_index, ignored))
    throw ArgumentTypeError(
        cat("'ignore_index' must be an int64, not ", nb::repr(ignore_index).c_str()));
  return {static_cast<ops::Loss::Reduction>(position), ignored};
}

nb::object norm(Object x, Object residual, Object weight, Object bias, Object eps, bool centres,
                bool keeps, Object out) {
  OpCall call;
  return call.run([](auto&... all) { ops::norm(all...); }, out,
                  ops::NormOperands{call.read("x", x), call.optional("residual", residual),
                                    call.optional("weight", weight), call.optional("bias", bias),
                                    number_of("eps", eps), centres},
                  keeps);
}

nb::object norm_backward(Object grad, Object x, Object moments, Object sum_grad, Object weight,
                         bool centres, bool learns_weight, Object learned_bias) {
  OpCall call;
  ops::NormBackward of{call.read("grad", grad),
                       call.read("x", x),
                       call.read("moments", moments),
                       call.optional("sum_grad", sum_grad),
                       call.optional("weight", weight),
                       centres,
                       learns_weight,
                       {}};
  if (const auto bias = call.optional("bias", learned_bias)) of.learned_bias = bias->dtype;
  return call.run([](auto&... all) { ops::norm_backward(all...); }, nb::none(), of);
}

nb::object softmax(Object x, Object out) {
  OpCall call;
  return call.run([](auto&... all) { ops::softmax(all...); }, out, call.read("x", x));
}

nb::object softmax_backward(Object grad, Object y) {
  OpCall call;
  const Tensor first = call.read("grad", grad);
  return call.run([](auto&... all) { ops::softmax_backward(all...); }, nb::none(), first,
                  call.read("y", y));
}

nb::object cross_entropy(Object logits, Object target, Object ignore_index, Object reduction,
                         bool keeps) {
  OpCall call;
  const Tensor first = call.read("logits", logits);
  return call.run([](auto&... all) { ops::cross_entropy(all...); }, nb::none(), first,
                  call.read("target", target), loss_of(ignore_index, reduction), keeps);
}

nb::object cross_entropy_backward(Object grad, Object logits, Object target, Object statistics,
                                  Object ignore_index, Object reduction) {
  OpCall call;
  const Tensor rows = call.read("logits", logits);
  return call.run([](auto&... all) { ops::cross_entropy_backward(all...); }, nb::none(),
                  call.read("grad", grad), rows, call.read("target", target),
                  call.read("statistics", statistics), loss_of(ignore_index, reduction));
}

nb::object linear_cross_entropy(Object x, Object weight, Object target, Object ignore_index,
                                Object reduction, bool for_x, bool for_weight, Object grad) {
  OpCall call;
  const Tensor first = call.read("x", x);
  return call.run([](auto&... all) { ops::linear_cross_entropy(all...); }, nb::none(), first,
                  call.read("weight", weight), call.read("target", target),
                  loss_of(ignore_index, reduction),
                  ops::WantedGradients{for_x, for_weight, call.optional("grad", grad)});
}

nb::object rescale(Object factor, Object out) {
  OpCall call;
  return call.run([](auto&... all) { ops::rescale(all...); }, out, call.read("factor", factor));
}

nb::object gated_activation(Object gate, Object up, Object activation, Object out) {
  OpCall call;
  const Tensor first = call.read("gate", gate);
  return call.run([](auto&... all) { ops::gated_activation(all...); }, out, first,
                  call.optional("up", up), activation_of(activation));
}

nb::object gated_activation_backward(Object grad, Object gate, Object up, Object activation) {
  OpCall call;
  const Tensor first = call.read("grad", grad);
  return call.run([](auto&... all) { ops::gated_activation_backward(all...); }, nb::none(), first,
                  call.read("gate", gate), call.optional("up", up), activation_of(activation));
}

nb::object activate(Object x, Object activation) {
  OpCall call;
  return call.run([](auto&... all) { ops::activate(all...); }, nb::none(), call.read("x", x),
                  activation_of(activation));
}

nb::object activate_backward(Object grad, Object x, Object activation) {
  OpCall call;
  const Tensor rows = call.read("x", x);
  return call.run([](auto&... all) { ops::activate_backward(all...); }, nb::none(),
                  call.read("grad", grad), rows, activation_of(activation));
}

nb::object rotary_embedding(Object x, Object cos, Object sin, Object positions, bool interleaved,
                            bool inverse, Object out) {
  OpCall call;
  const Tensor first = call.read("x", x);
  return call.run([](auto&... all) { ops::rotary_embedding(all...); }, out, first,
                  call.read("cos", cos), call.read("sin", sin),
                  call.optional("positions", positions), ops::Rotation{interleaved, inverse});
}

}  // namespace

void bind_row_ops(nb::module_& module) {
  define(module, "norm", norm);
  define(module, "norm_backward", norm_backward);
  define(module, "softmax", softmax);
  define(module, "softmax_backward", softmax_backward);
  define(module, "cross_entropy", cross_entropy);
  define(module, "cross_entropy_backward", cross_entropy_backward);
  define(module, "linear_cross_entropy", linear_cross_entropy);
  define(module, "rescale", rescale);
  define(module, "gated_activation", gated_activation);
  define(module, "gated_activation_backward", gated_activation_backward);
  define(module, "activate", activate);
  define(module, "activate_backward", activate_backward);
  define(module, "rotary_embedding", rotary_embedding);
}

}  // namespace tw::python
