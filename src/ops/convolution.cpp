/// Convolutions: from what a caller gives to the program that suits it.

#include "ops/convolution.h"

#include <algorithm>

#include "ops/copies.h"
#include "ops/dense_product.h"
#include "support/integer.h"

namespace tilewright::ops {
namespace {

void require_from(std::string_view name, const std::array<int, 2>& pair, int least) {
  if (std::ranges::min(pair) >= least) return;
  refuse('\'', name, "' is ", pair[0] == pair[1] ? tw::cat(pair[0]) : shown({pair[0], pair[1]}),
         ", but must be one or two ints from ", least, " up");
}

void require_images(std::string_view name, const Tensor& t, std::span<const tw::DType> dtypes) {
  require_dtype(name, t, dtypes);
  require_shape(name, t, {kAny, kAny, kAny, kAny});
}

std::array<int, 2> size_of(std::string_view name, const Tensor& images) {
  return {compiled_size(name, images, 1), compiled_size(name, images, 2)};
}

int share_of_group(std::string_view name, const Tensor& t, int axis, const Sweep& sweep) {
  if (sweep.groups < 1 || extent(t, axis) % sweep.groups != 0) {
    refuse("'groups' is ", sweep.groups, ", but must divide the ", extent(t, axis),
           axis == 0 ? " filters" : " channels", " of '", name, '\'');
  }
  return compiled_size(name, t, axis) / sweep.groups;
}

Geometry geometry_of(const std::array<int, 2>& image, const std::array<int, 2>& filter,
                     int channels, int filters, const Sweep& sweep) {
  require_from("stride", sweep.stride, 1);
  require_from("padding", sweep.padding, 0);
  require_from("dilation", sweep.dilation, 1);
  const auto axis = [&](int n) {
    return Axis{image[n], filter[n], sweep.stride[n], sweep.padding[n], sweep.dilation[n]};
  };
  const Geometry g{axis(0), axis(1), sweep.groups, channels, filters};
  if (std::min({g.down.steps(), g.across.steps(), channels, filter[0], filter[1]}) < 1) {
    refuse("'weight' has shape ",
           shown({int64_t{filters} * g.groups, filter[0], filter[1], channels}),
           ", but a filter must have elements, and fit in the padded ", image[0], " x ", image[1],
           " image");
  }
  return g;
}

Shape result_shape(const Geometry& g, int64_t batch) {
  return {batch, g.down.steps(), g.across.steps(), int64_t{g.groups} * g.filters};
}

/// Whether the patches are the image's own pixels.
bool is_pointwise(const Geometry& g) {
  return g.groups == 1 && g.down == Axis{g.down.size, 1} && g.across == Axis{g.across.size, 1};
}

}  // namespace

int Axis::steps() const {
  const int64_t room = size + int64_t{2} * padding - int64_t{dilation} * (taps - 1) - 1;
  return static_cast<int>(std::clamp<int64_t>(tw::floor_div(room, stride) + 1, 0, INT32_MAX));
}

Value padded(const Buffer& images, const Value& image, const Value& row, const Value& column,
             const Value& channel) {
  // A negative constant would count from the end.
  for (const Value& index : {row, column}) {
    if (as_int(internal(index)).value_or(0) < 0) return cast(images.dtype(), 0);
  }
  return images(image, row, column, channel);
}

void conv2d(Caller& caller, const Tensor& x, const Tensor& weight, const Sweep& sweep,
            const Extras& extras) {
  require_images("x", x, kFloats);
  const int channels = share_of_group("x", x, 3, sweep);
  require("weight", weight, {kAny, kAny, kAny, channels}, x.dtype);
  const Geometry g = geometry_of(size_of("x", x), size_of("weight", weight), channels,
                                 share_of_group("weight", weight, 0, sweep), sweep);
  Call call(caller, {{"x", x},
                     {"weight", weight},
                     {"bias", extras.bias},
                     {"residual", extras.residual, Call::Input::MayBeResult}});
  const Destination to = rows_with(call, extras, x.dtype, result_shape(g, extent(x, 0)));
  if (to.c.empty()) return;
  if (is_pointwise(g)) return multiply(call, as_matrix(call, x), as_matrix(call, weight), to);
  (is_depthwise(g) ? convolve_depthwise : convolve)(call, g, x, weight, to);
}

void conv2d_input_gradient(Caller& caller, const Tensor& grad, const Tensor& weight,
                           const std::array<int, 2>& size, const Sweep& sweep) {
  require_images("grad", grad, kFloats);
  require_images("weight", weight, {&grad.dtype, 1});
  require_from("size", size, 0);
  const Geometry g =
      geometry_of(size, size_of("weight", weight), compiled_size("weight", weight, 3),
                  share_of_group("weight", weight, 0, sweep), sweep);
  require_shape("grad", grad, result_shape(g, extent(grad, 0)));
  Call call(caller, {{"grad", grad}, {"weight", weight}});
  const Tensor out =
      call.result(grad.dtype, {extent(grad, 0), size[0], size[1], int64_t{g.groups} * g.channels});
  const Destination to(call, {}, writable_matrix("out", out));
  if (out.empty()) return;
  if (is_pointwise(g))
    return multiply(call, as_matrix(call, grad), transposed(as_matrix(call, weight)), to);
  if (is_depthwise(g)) return depthwise_input_gradient(call, g, grad, weight, to);
  input_gradient(call, g, grad, weight, out);
}

void conv2d_weight_gradient(Caller& caller, const Tensor& grad, const Tensor& x,
                            const std::array<int, 2>& size, const Sweep& sweep) {
  require_images("grad", grad, kFloats);
  require_images("x", x, {&grad.dtype, 1});
  const Geometry g = geometry_of(size_of("x", x), size, share_of_group("x", x, 3, sweep),
                                 share_of_group("grad", grad, 3, sweep), sweep);
  require_shape("grad", grad, result_shape(g, extent(x, 0)));
  Call call(caller, {{"grad", grad}, {"x", x}});
  const Tensor out = call.result(x.dtype, {extent(grad, 3), size[0], size[1], g.channels});
  require_writable("out", out);
  if (out.empty()) return;
  if (is_pointwise(g)) {
    return multiply(call, transposed(as_matrix(call, grad)), transposed(as_matrix(call, x)),
                    {call, {}, writable_matrix("out", out)});
  }
  (is_depthwise(g) ? depthwise_weight_gradient : weight_gradient)(call, g, grad, x, out);
}

}  // namespace tilewright::ops
