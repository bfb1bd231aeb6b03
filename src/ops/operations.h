#pragma once

#include "ops/call.h"
#include "tilewright/ops.h"

/// The operations of tilewright/ops.h, as every front end calls them.
namespace tilewright::ops {

class EpilogueHook;

/// An Epilogue of a front end's tensors.
struct Extras {
  std::optional<Tensor> bias{};
  Activation activation = Activation::None;
  std::optional<Tensor> residual{};
  const EpilogueHook* hook = nullptr;  ///< It takes the place of the three above.
  std::span<const tw::Argument> hook_arguments{};
};

void matmul(Caller& caller, const Tensor& a, const Tensor& b, const Extras& extras);
void linear(Caller& caller, const Tensor& x, const Tensor& weight, const Extras& extras);
void grouped_matmul(Caller& caller, const Tensor& x, const Tensor& weight, const Tensor& offsets);
void conv2d(Caller& caller, const Tensor& x, const Tensor& weight, const Sweep& sweep,
            const Extras& extras);
/// `size` is the height and the width of the result's images, or of its filters.
void conv2d_input_gradient(Caller& caller, const Tensor& grad, const Tensor& weight,
                           const std::array<int, 2>& size, const Sweep& sweep);
void conv2d_weight_gradient(Caller& caller, const Tensor& grad, const Tensor& x,
                            const std::array<int, 2>& size, const Sweep& sweep);
void scaled_matmul(Caller& caller, const Tensor& a, const Tensor& b, const Tensor& a_scale,
                   const Tensor& b_scale, const std::optional<Tensor>& bias, tw::DType dtype);

/// Its results are the values and the metadata.
void sparsify(Caller& caller, const Tensor& weight);
void sparse_linear(Caller& caller, const Tensor& x, const Tensor& values, const Tensor& metadata,
                   const Extras& extras);

}  // namespace tilewright::ops
