#include "ops/epilogue.h"

#include <numbers>

#include "ops/copies.h"

namespace tilewright::ops {
namespace {

Value activated(Activation activation, const Value& x) {
  constexpr double kRootOfHalf = std::numbers::sqrt2 / 2;
  constexpr double kRootOfTwoOverPi = std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
  switch (activation) {
    case Activation::None: return x;
    case Activation::Relu: return select(x < 0, 0, x);
    case Activation::Gelu: return 0.5 * x * (1 + erf(x * kRootOfHalf));
    case Activation::GeluTanh:
      return 0.5 * x * (1 + tanh(kRootOfTwoOverPi * (x + 0.044715 * x * x * x)));
    case Activation::Silu: return x * (1 / (1 + exp(-x)));
  }
  throw ArgumentError(tw::cat("there is no activation ", static_cast<int>(activation)));
}

}  // namespace

Store EpilogueForm::declare(Builder& b, const Values& shape) const {
  const Buffer Bias = b.tensor("Bias", dtype, {shape.back()});
  const Buffer Residual = strided(b, "Residual", dtype, shape);
  const Buffer C = strided(b, "C", dtype, shape);
  return [=, form = *this](const Place& place, const Value& total) {
    const Values at = indices_in(C, place.matrix, {place.row, place.column});
    const Value x = activated(form.activation, form.has_bias ? total + Bias(place.column) : total);
    C.at(at) = form.residual == None ? x : x + (form.residual == InPlace ? C : Residual).at(at);
  };
}

Destination::Destination(Call& call, const Extras& extras, const Tensor& c)
    : form{published(c.dtype), extras.bias.has_value(), extras.activation},
      bias(dense(call, extras.bias)),
      c(c) {
  if (!extras.residual) return;
  form.residual = extras.residual->data == c.data ? EpilogueForm::InPlace : EpilogueForm::Separate;
  if (form.residual == EpilogueForm::Separate) residual = with_dense_rows(call, *extras.residual);
}

Tensor result_with(Call& call, const Extras& extras, tw::DType dtype, const Shape& shape,
                   int64_t columns) {
  if (extras.bias) require("bias", *extras.bias, {columns}, dtype);
  if (extras.residual) require("residual", *extras.residual, shape, dtype);
  return call.result(dtype, shape);
}

Destination rows_with(Call& call, Extras extras, tw::DType dtype, const Shape& shape) {
  const Tensor c = writable_matrix("out", result_with(call, extras, dtype, shape, shape.back()));
  if (extras.residual) extras.residual = as_matrix(call, *extras.residual);
  return {call, extras, c};
}

}  // namespace tilewright::ops
