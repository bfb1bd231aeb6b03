#pragma once

#include <array>
#include <cstddef>
#include <cstdint>
#include <stdexcept>
#include <string>

#include "ir/type.h"

namespace tw {

/// An argument is of the wrong kind or type. A wrong value is a plain std::invalid_argument.
struct ArgumentTypeError : std::invalid_argument {
  using invalid_argument::invalid_argument;
};

/// Where memory is: on the CUDA device of this ordinal, or on the host.
struct Device {
  int ordinal;

  static constexpr Device host() { return {-1}; }
  /// The host, for a rank of a simulated world.
  static constexpr Device simulated() { return {-2}; }
  bool is_host() const { return ordinal < 0; }
  bool operator==(const Device&) const = default;
};

inline std::string to_string(Device device) {
  return device.is_host() ? "the CPU" : "cuda:" + std::to_string(device.ordinal);
}

/// A caller's tensor, borrowed for one call.
struct Tensor {
  static constexpr int kMostAxes = 12;

  std::byte* data;
  DType dtype;
  Device device;
  bool read_only;
  bool may_be_staged;  ///< A kernel that must run on a GPU may work on a copy.
  int rank;
  std::array<int64_t, kMostAxes> shape;
  std::array<int64_t, kMostAxes> strides;  ///< In elements.

  bool empty() const {
    for (int axis = 0; axis < rank; ++axis) {
      if (shape[axis] == 0) return true;
    }
    return false;
  }

  /// Whether any two elements are this axis's stride apart.
  bool stride_matters(int axis) const { return shape[axis] > 1 && !empty(); }

  /// Whether it is row-major, without gaps.
  bool is_dense() const {
    int64_t step = 1;
    for (int axis = rank; axis-- > 0; step *= shape[axis]) {
      if (strides[axis] != step && stride_matters(axis)) return false;
    }
    return true;
  }

  /// From the first element to the end of the last. No stride that matters may be negative.
  int64_t span_bytes() const {
    if (empty()) return 0;
    int64_t last = 0;
    for (int axis = 0; axis < rank; ++axis) last += (shape[axis] - 1) * strides[axis];
    return (last + 1) * bytes(dtype);
  }
};

/// What is passed for one parameter.
struct Argument {
  bool present;    ///< False for a tensor that is left out, or not yet allocated.
  int64_t scalar;  ///< An integer's value, or a float's bits.
  Tensor tensor;
};

}  // namespace tw
