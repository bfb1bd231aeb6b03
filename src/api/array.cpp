#include "tilewright/array.h"

#include <algorithm>

#include "api/bridge.h"

namespace tilewright {

Device Device::cuda(int ordinal) {
  if (ordinal < 0) throw ArgumentError(tw::cat("there is no CUDA device ", ordinal));
  return Device(ordinal);
}

Array::Array(const void* data, DType dtype, Shape shape, Device device, Shape strides)
    : data_(data),
      dtype_(dtype),
      device_(device),
      shape_(std::move(shape)),
      strides_(std::move(strides)) {
  const auto refuse = [&](const auto&... parts) {
    throw ArgumentError(tw::cat("an array of shape (", tw::join(shape_), ") ", parts...));
  };
  if (shape_.size() > tw::Tensor::kMostAxes)
    refuse("has more than ", tw::Tensor::kMostAxes, " axes");
  const bool is_dense = strides_.empty();
  if (!is_dense && strides_.size() != shape_.size())
    refuse("cannot have the strides (", tw::join(strides_), ")");
  strides_.resize(shape_.size());

  // The span is worked out only to see that it, and so every offset, fits 64 bits.
  const int64_t element = tw::bytes(internal(dtype));
  int64_t elements = 1;
  int64_t span = 1;
  for (size_t axis = shape_.size(); axis-- > 0;) {
    if (shape_[axis] < 0) refuse("has a negative size");
    if (is_dense) strides_[axis] = elements;
    int64_t reach = 0;
    if (__builtin_mul_overflow(elements, shape_[axis], &elements) ||
        __builtin_mul_overflow(std::max<int64_t>(shape_[axis] - 1, 0), strides_[axis], &reach) ||
        __builtin_add_overflow(span, reach, &span) || span > INT64_MAX / element)
      refuse("is too large");
  }
}

Array::Array(void* data, DType dtype, Shape shape, Device device, Shape strides)
    : Array(static_cast<const void*>(data), dtype, std::move(shape), device, std::move(strides)) {
  is_read_only_ = false;
}

tw::Tensor internal(const Array& array) {
  tw::Tensor tensor{.data = static_cast<std::byte*>(const_cast<void*>(array.data())),
                    .dtype = internal(array.dtype()),
                    .device = {array.device().ordinal()},
                    .read_only = array.is_read_only(),
                    .may_be_staged = true,
                    .rank = static_cast<int>(array.shape().size()),
                    .shape = {},
                    .strides = {}};
  std::ranges::copy(array.shape(), tensor.shape.begin());
  std::ranges::copy(array.strides(), tensor.strides.begin());
  return tensor;
}

}  // namespace tilewright
