#pragma once

#include <iterator>
#include <utility>
#include <vector>

#include "tilewright/dtype.h"

namespace tilewright {

/// Where memory is.
class Device {
 public:
  static constexpr Device host() { return Device(-1); }
  static Device cuda(int ordinal = 0);

  bool is_host() const { return ordinal_ < 0; }
  int ordinal() const { return ordinal_; }
  bool operator==(const Device&) const = default;

 private:
  constexpr explicit Device(int ordinal) : ordinal_(ordinal) {}

  int ordinal_;
};

/// A cudaStream_t or CUstream. Null is the default stream.
using Stream = void*;

template <class Range>
concept NumberRange = Number<std::remove_pointer_t<decltype(std::data(std::declval<Range&>()))>> &&
    std::integral<decltype(std::size(std::declval<Range&>()))>;

/// A view of the caller's memory. It owns nothing, and one of `const` memory is never written.
class Array {
 public:
  using Shape = std::vector<int64_t>;

  /// Strides count elements. Without them, it is dense and row-major.
  Array(void* data, DType dtype, Shape shape, Device device = Device::host(), Shape strides = {});
  Array(const void* data, DType dtype, Shape shape, Device device = Device::host(),
        Shape strides = {});

  /// Without a shape, it is one number.
  template <Number T>
  Array(T* const& data, Shape shape = {}, Device device = Device::host(), Shape strides = {})
      : Array(data, dtype_of<T>, std::move(shape), device, std::move(strides)) {}

  /// A vector, a span or the like, on the host.
  template <NumberRange Range>
  Array(Range&& range) : Array(std::data(range), {std::ssize(range)}) {}

  const void* data() const { return data_; }
  bool is_read_only() const { return is_read_only_; }
  DType dtype() const { return dtype_; }
  Device device() const { return device_; }
  const Shape& shape() const { return shape_; }
  const Shape& strides() const { return strides_; }

 private:
  const void* data_;
  bool is_read_only_ = true;
  DType dtype_;
  Device device_;
  Shape shape_, strides_;
};

}  // namespace tilewright
