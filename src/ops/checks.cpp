#include "ops/checks.h"

#include <algorithm>

namespace tilewright::ops {
namespace {

[[noreturn]] void refuse_strides(std::string_view name, const Tensor& t, std::string_view rule) {
  refuse('\'', name, "' has strides ", shown({t.strides.begin(), t.strides.begin() + t.rank}),
         ", but ", rule);
}

}  // namespace

std::string shown(const Shape& numbers) {
  return tw::cat('(', tw::join(numbers), numbers.size() == 1 ? ",)" : ")");
}

void require_dtype(std::string_view name, const Tensor& t, std::span<const tw::DType> dtypes) {
  if (std::ranges::count(dtypes, t.dtype) > 0) return;
  throw tw::ArgumentTypeError(
      tw::cat('\'', name, "' has dtype ", t.dtype, ", but must be ", tw::join(dtypes, " or ")));
}

void require_shape(std::string_view name, const Tensor& t, const Shape& shape) {
  const auto suits = [](int64_t wanted, int64_t has) { return wanted == kAny || wanted == has; };
  if (std::ranges::equal(shape, std::span(t.shape).first(t.rank), suits)) return;
  const auto word = [](int64_t size) { return size == kAny ? "any" : std::to_string(size); };
  refuse('\'', name, "' has shape ", shown(shape_of(t)), ", but must have (",
         tw::join(shape, ", ", word), ')');
}

void require_rows(std::string_view name, const Tensor& t, std::span<const tw::DType> dtypes) {
  require_dtype(name, t, dtypes);
  if (t.rank == 0) refuse('\'', name, "' has shape (), but must have an axis");
}

int compiled_size(std::string_view name, const Tensor& t, int axis) {
  if (extent(t, axis) > INT32_MAX)
    refuse('\'', name, "' has shape ", shown(shape_of(t)), ", but a size must fit 32 bits");
  return static_cast<int>(extent(t, axis));
}

void require_writable(std::string_view name, const Tensor& t) {
  bool repeats = false;
  for (int axis = 0; axis < t.rank; ++axis)
    repeats |= t.strides[axis] == 0 && t.stride_matters(axis);
  if (repeats || !has_dense_rows(t))
    refuse_strides(name, t, "they must be positive, and the last must be 1");
}

Tensor writable_merged(std::string_view name, const Tensor& t, int first, int end) {
  require_writable(name, t);
  const std::optional<Tensor> view = merged(t, first, end);
  if (!view) refuse_strides(name, t, "its rows must be evenly spaced");
  return *view;
}

}  // namespace tilewright::ops
