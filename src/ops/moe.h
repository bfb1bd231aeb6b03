#pragma once

#include "ops/routing.h"
#include "ops/weights.h"
#include "tilewright/ops.h"

/// A layer of experts, as every front end calls it. tilewright/ops.h describes it.
namespace tilewright::ops {

struct ExpertLayer {
  Tensor x;
  Weight gate_up, down;
  Tensor experts, weights;
  Activation activation;

  /// Refuses operands that do not belong together, and gives all their tensors.
  std::vector<Call::Input> checked() const;

  int count() const { return static_cast<int>(down.shape()[0]); }
  int width() const { return static_cast<int>(down.shape()[1]); }
  int inner() const { return static_cast<int>(down.shape()[2]); }
  int64_t choices() const;

  /// That of the gates and the up projections which the gradients need, in the order of Routes.
  Shape hidden_shape() const { return {2, Routes::most_rows(choices(), count()), inner()}; }
};

/// If it `keeps` the hidden values, those are its second result.
void moe(Caller& caller, const ExpertLayer& layer, bool keeps);

/// Its results are the gradients of `x` and `weights`; and if it `learns`, of `gate_up` and `down`.
void moe_backward(Caller& caller, const Tensor& grad, const ExpertLayer& layer,
                  const Tensor& hidden, bool learns);

/// The tiles for sorted rows and a weight of so many rows. Those for gradients have the same height
/// as those that keep the hidden values.
GemmTiling expert_tiling(const Processor& processor, const ExpertLayer& layer,
                         const WeightForm& form, int n, bool has_gradients);

}  // namespace tilewright::ops
