#pragma once

#include "ops/operations.h"

/// The operations on rows, as every front end calls them. Their results are in the order that the
/// comments give, without those that are not asked for.
namespace tilewright::ops {

struct NormOperands {
  Tensor x;
  std::optional<Tensor> residual, weight, bias;
  double eps;
  bool centres;
};

/// The norm; the sum, if there is a residual; and if it `keeps` them, each row's mean and scale.
void norm(Caller& caller, const NormOperands& of, bool keeps);

struct NormBackward {
  Tensor grad;
  Tensor x;  ///< What was normalised: with a residual, the sum.
  Tensor moments;
  std::optional<Tensor> sum_grad, weight;
  bool centres;
  bool learns_weight;
  std::optional<tw::DType> learned_bias;
};

/// The gradient of the input in the dtype of `grad`; the same in that of `x`, if that is another;
/// and those of the weight and the bias.
void norm_backward(Caller& caller, const NormBackward& of);

void softmax(Caller& caller, const Tensor& x);
void softmax_backward(Caller& caller, const Tensor& grad, const Tensor& y);

/// The loss; and if it `keeps` them, the statistics for its gradient.
void cross_entropy(Caller& caller, const Tensor& logits, const Tensor& target, const Loss& loss,
                   bool keeps);
void cross_entropy_backward(Caller& caller, const Tensor& grad, const Tensor& logits,
                            const Tensor& target, const Tensor& statistics, const Loss& loss);

struct WantedGradients {
  bool x = false, weight = false;
  std::optional<Tensor> grad{};  ///< That of the loss, or else ones.
};

/// The loss, and the gradients of `x` and `weight`.
void linear_cross_entropy(Caller& caller, const Tensor& x, const Tensor& weight,
                          const Tensor& target, const Loss& loss, const WantedGradients& wanted);

/// Multiplies its given, dense result by one float32. A factor of 1 costs no traffic.
void rescale(Caller& caller, const Tensor& factor);

/// `activation(gate) * up`. Without `up`, the two are the halves of each row of `gate`.
void gated_activation(Caller& caller, const Tensor& gate, const std::optional<Tensor>& up,
                      Activation activation);
/// The gradients of those that are given.
void gated_activation_backward(Caller& caller, const Tensor& grad, const Tensor& gate,
                               const std::optional<Tensor>& up, Activation activation);

/// The activation of a product, apart from it.
void activate(Caller& caller, const Tensor& x, Activation activation);
void activate_backward(Caller& caller, const Tensor& grad, const Tensor& x, Activation activation);

void rotary_embedding(Caller& caller, const Tensor& x, const Tensor& cos, const Tensor& sin,
                      const std::optional<Tensor>& positions, const Rotation& rotation);

}  // namespace tilewright::ops
