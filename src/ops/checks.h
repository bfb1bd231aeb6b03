#pragma once

#include <span>
#include <string_view>

#include "ops/views.h"
#include "support/text.h"

/// What operations ask of their arguments. A wrong dtype is an ArgumentTypeError, and all else a
/// std::invalid_argument.
namespace tilewright::ops {

inline constexpr std::array kFloats{tw::DType::F16, tw::DType::BF16, tw::DType::F32};
inline constexpr int64_t kAny = -1;

template <class... Parts>
[[noreturn]] void refuse(const Parts&... parts) {
  throw std::invalid_argument(tw::cat(parts...));
}

void require_dtype(std::string_view name, const Tensor& t, std::span<const tw::DType> dtypes);
void require_shape(std::string_view name, const Tensor& t, const Shape& shape);

inline void require(std::string_view name, const Tensor& t, const Shape& shape, tw::DType dtype) {
  require_dtype(name, t, {&dtype, 1});
  require_shape(name, t, shape);
}

/// It has one of the dtypes, and a last axis.
void require_rows(std::string_view name, const Tensor& t, std::span<const tw::DType> dtypes);

/// A kernel can fill it in place, row by row.
void require_writable(std::string_view name, const Tensor& t);

/// The same with the axes from `first` to before `end` as one.
Tensor writable_merged(std::string_view name, const Tensor& t, int first, int end);
inline Tensor writable_matrix(std::string_view name, const Tensor& t) {
  return writable_merged(name, t, 0, t.rank - 1);
}

/// An extent that is compiled in.
int compiled_size(std::string_view name, const Tensor& t, int axis);

/// As Python prints a tuple.
std::string shown(const Shape& numbers);

}  // namespace tilewright::ops
