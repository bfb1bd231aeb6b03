#pragma once

#include "cost/gemm_time.h"
#include "ops/call.h"
#include "tilewright/ops.h"

/// The operations of tilewright/ops.h, as every front end calls them.
namespace tilewright::ops {

/// An Epilogue of a front end's tensors.
struct Extras {
  std::optional<Tensor> bias{};
  Activation activation = Activation::None;
  std::optional<Tensor> residual{};
};

/// A `tiling` overrules the cost model on a GPU, so that the model can be fitted.
void matmul(Caller& caller, const Tensor& a, const Tensor& b, const Extras& extras,
            const std::optional<tw::GemmTiling>& tiling = {});
void linear(Caller& caller, const Tensor& x, const Tensor& weight, const Extras& extras);
void grouped_matmul(Caller& caller, const Tensor& x, const Tensor& weight, const Tensor& offsets);
void conv2d(Caller& caller, const Tensor& x, const Tensor& weight, const Sweep& sweep,
            const Extras& extras);
void scaled_matmul(Caller& caller, const Tensor& a, const Tensor& b, const Tensor& a_scale,
                   const Tensor& b_scale, const std::optional<Tensor>& bias, tw::DType dtype);

}  // namespace tilewright::ops
