#include "ops/epilogue.h"

#include <numbers>

#include "ops/copies.h"

namespace tilewright::ops {
namespace {

constexpr double kRootOfHalf = std::numbers::sqrt2 / 2;
constexpr double kRootOfTwoOverPi = std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
constexpr double kCubic = 0.044715;

/// A GPU has an instruction for that root, and none for a division.
Value sigmoid(const Value& x) {
  const Value root = rsqrt(1 + exp2(x * -std::numbers::log2e));
  return root * root;
}

/// All activations but the first two are `x` times this.
Value gate_of(Activation activation, const Value& x) {
  if (activation == Activation::Silu) return sigmoid(x);
  if (activation == Activation::Gelu) return 0.5 * (1 + erf(x * kRootOfHalf));
  if (activation == Activation::GeluTanh)
    return sigmoid(2 * kRootOfTwoOverPi * x * (1 + kCubic * x * x));
  throw ArgumentError(tw::cat("there is no activation ", static_cast<int>(activation)));
}

}  // namespace

Value activated(Activation activation, const Value& x) {
  if (activation == Activation::None) return x;
  return activation == Activation::Relu ? select(x < 0, 0, x) : x * gate_of(activation, x);
}

Value slope(Activation activation, const Value& x) {
  if (activation == Activation::None) return 1.0;
  if (activation == Activation::Relu) return select(x <= 0, 0.0, 1.0);
  const Value gate = gate_of(activation, x);
  if (activation == Activation::Gelu) return gate + x * exp(-0.5 * x * x) * (kRootOfTwoOverPi / 2);
  const Value flat = x * gate * (1 - gate);  // It is 0 where `x * x` would overflow.
  if (activation == Activation::Silu) return gate + flat;
  return gate + 2 * kRootOfTwoOverPi * (flat + flat * x * x * (3 * kCubic));
}

Store EpilogueForm::declare(Builder& b, const Values& shape) const {
  const Buffer Bias = b.tensor("Bias", dtype, {shape.back()});
  const Buffer Residual = strided(b, "Residual", dtype, shape);
  const Buffer C = strided(b, "C", dtype, shape);
  if (hook != nullptr) return hook->declare(b, C);
  return [=, &b, form = *this](const Place& place, const Value& total) {
    const Values at = indices_in(C, place.matrix, {place.row, place.column});
    const Value x = activated(form.activation, form.has_bias ? total + Bias(place.column) : total);
    if (form.residual == Added) return b.atomic(Atomic::Add, C.at(at), x);
    C.at(at) = form.residual == None ? x : x + (form.residual == InPlace ? C : Residual).at(at);
  };
}

Destination::Destination(Call& call, const Extras& extras, const Tensor& c)
    : form{published(c.dtype), extras.bias.has_value(), extras.activation},
      bias(dense(call, extras.bias)),
      c(c),
      hook_arguments(extras.hook_arguments) {
  form.hook = extras.hook;
  if (!extras.residual) return;
  form.residual = extras.residual->data == c.data ? EpilogueForm::InPlace : EpilogueForm::Separate;
  if (form.residual == EpilogueForm::Separate) residual = with_dense_rows(call, *extras.residual);
}

std::vector<tw::Argument> Destination::arguments() const {
  const std::array own = Call::arguments(bias, residual, c);
  std::vector all(own.begin(), own.end());
  all.insert(all.end(), hook_arguments.begin(), hook_arguments.end());
  return all;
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
