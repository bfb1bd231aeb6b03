#pragma once

#include "ops/epilogue.h"

/// What the programs of a convolution and of its gradients share.
namespace tilewright::ops {

/// How a filter moves down an image, or across it.
struct Axis {
  int size, taps, stride = 1, padding = 0, dilation = 1;

  auto operator<=>(const Axis&) const = default;

  int steps() const;
  Value place(const Value& step, const Value& tap) const {
    return step * stride + tap * dilation - padding;
  }
};

/// All of a convolution's sizes but that of its batch.
struct Geometry {
  Axis down, across;
  int groups, channels, filters;  ///< The last two are those of one group.

  auto operator<=>(const Geometry&) const = default;

  int taps() const { return down.taps * across.taps; }
  int64_t area() const { return int64_t{down.steps()} * across.steps(); }
};

/// An element of a batch of images, or zero outside them.
Value padded(const Buffer& images, const Value& image, const Value& row, const Value& column,
             const Value& channel);

/// The programs of depthwise.cpp, for where each channel has one filter of its own. The tensors
/// have four axes and dense rows; the results of the first two are matrices of pixels.
bool is_depthwise(const Geometry& geometry);
void convolve_depthwise(Call& call, const Geometry& geometry, const Tensor& x, const Tensor& weight,
                        const Destination& to);
void depthwise_input_gradient(Call& call, const Geometry& geometry, const Tensor& grad,
                              const Tensor& weight, const Destination& to);
void depthwise_weight_gradient(Call& call, const Geometry& geometry, const Tensor& grad,
                               const Tensor& x, const Tensor& out);

/// The same three for any other, as products of a matrix of patches that is never stored. The
/// result of the second has four axes.
void convolve(Call& call, const Geometry& geometry, const Tensor& x, const Tensor& weight,
              const Destination& to);
void input_gradient(Call& call, const Geometry& geometry, const Tensor& grad, const Tensor& weight,
                    const Tensor& out);
void weight_gradient(Call& call, const Geometry& geometry, const Tensor& grad, const Tensor& x,
                     const Tensor& out);

}  // namespace tilewright::ops
