#pragma once

#include <bit>
#include <optional>
#include <vector>

#include "runtime/argument.h"

/// Other views of a caller's tensors. A negative axis counts from the end.
namespace tilewright::ops {

using tw::Tensor;
using Shape = std::vector<int64_t>;

inline int64_t extent(const Tensor& t, int axis) {
  return t.shape[axis < 0 ? t.rank + axis : axis];
}

/// Those of all axes but the last few.
inline Shape shape_of(const Tensor& t, int but_last = 0) {
  return {t.shape.begin(), t.shape.begin() + std::max(t.rank - but_last, 0)};
}

/// With the last two axes swapped.
Tensor transposed(Tensor t);

/// With the axes from `first` to before `end` as one, if one stride steps through them. Where there
/// are none, that is a new axis of length 1.
std::optional<Tensor> merged(const Tensor& t, int first, int end);
inline Tensor with_axis(const Tensor& t, int at) { return merged(t, at, at).value(); }

/// With these axes before the last two, along which it repeats where it has none or one of
/// length 1.
Tensor broadcast(const Tensor& t, const Shape& batch);

/// Whether a kernel takes its strides, and the last is 1.
bool has_dense_rows(const Tensor& t);

inline constexpr int64_t kLineBytes = 128;

/// The power of two, up to a cache line, on whose multiples all its rows start.
int64_t row_alignment(const Tensor& t);

inline int64_t address_of(const Tensor& t) { return std::bit_cast<int64_t>(t.data); }

/// The addresses of a tensor's first byte, and after its last.
struct AddressRange {
  int64_t first, end;
};
AddressRange range_of(const Tensor& t);

/// Whether those ranges meet.
bool may_overlap(const Tensor& a, const Tensor& b);

/// Whether two tensors of one shape may have an element in common at different indices.
bool may_collide(const Tensor& a, const Tensor& b);

}  // namespace tilewright::ops
