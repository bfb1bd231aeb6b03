#include "ops/views.h"

#include <algorithm>

namespace tilewright::ops {

Tensor transposed(Tensor t) {
  std::swap(t.shape[t.rank - 2], t.shape[t.rank - 1]);
  std::swap(t.strides[t.rank - 2], t.strides[t.rank - 1]);
  return t;
}

std::optional<Tensor> merged(const Tensor& t, int first, int end) {
  int64_t length = 1;
  int64_t stride = end < t.rank ? t.strides[end] * t.shape[end] : 1;
  for (int axis = end; axis-- > first; length *= t.shape[axis]) {
    if (length == 1 && (t.shape[axis] != 1 || axis + 1 == end)) stride = t.strides[axis];
    if (t.strides[axis] != stride * length && t.stride_matters(axis)) return std::nullopt;
  }
  Tensor view = t;
  view.rank = t.rank + 1 - (end - first);
  view.shape[first] = length;
  view.strides[first] = stride;
  std::copy_n(t.shape.begin() + end, t.rank - end, view.shape.begin() + first + 1);
  std::copy_n(t.strides.begin() + end, t.rank - end, view.strides.begin() + first + 1);
  return view;
}

Tensor broadcast(const Tensor& t, const Shape& batch) {
  Tensor view = t;
  view.rank = static_cast<int>(batch.size()) + 2;
  for (int axis = 0; axis < view.rank; ++axis) {
    const int own = axis - (view.rank - t.rank);
    const bool repeats = axis < view.rank - 2 && (own < 0 || t.shape[own] != batch[axis]);
    view.shape[axis] = repeats ? batch[axis] : t.shape[own];
    view.strides[axis] = repeats ? 0 : t.strides[own];
  }
  return view;
}

bool has_dense_rows(const Tensor& t) {
  for (int axis = 0; axis < t.rank; ++axis) {
    const bool suits = axis + 1 == t.rank ? t.strides[axis] == 1 : t.strides[axis] >= 0;
    if (!suits && t.stride_matters(axis)) return false;
  }
  return true;
}

int64_t row_alignment(const Tensor& t) {
  int64_t bits = kLineBytes | address_of(t);
  for (int axis = 0; axis + 1 < t.rank; ++axis) bits |= t.strides[axis] * bytes(t.dtype);
  return bits & -bits;
}

AddressRange range_of(const Tensor& t) {
  if (t.empty()) return {0, 0};
  int64_t first = 0;
  int64_t end = 1;
  for (int axis = 0; axis < t.rank; ++axis)
    (t.strides[axis] < 0 ? first : end) += (t.shape[axis] - 1) * t.strides[axis];
  return {address_of(t) + first * bytes(t.dtype), address_of(t) + end * bytes(t.dtype)};
}

bool may_overlap(const Tensor& a, const Tensor& b) {
  const AddressRange x = range_of(a), y = range_of(b);
  return x.first < y.end && y.first < x.end;
}

bool may_collide(const Tensor& a, const Tensor& b) {
  if (!may_overlap(a, b)) return false;
  std::vector<std::pair<int64_t, int64_t>> steps;  // Each stride, with its extent.
  for (int axis = 0; axis < a.rank; ++axis) {
    if (!a.stride_matters(axis)) continue;
    if (a.strides[axis] != b.strides[axis]) return true;
    steps.emplace_back(a.strides[axis], a.shape[axis]);
  }
  std::ranges::sort(steps);
  // Views side by side, such as two halves of each row, are apart on an axis that is not full.
  const int64_t distance = std::abs(address_of(a) - address_of(b)) / bytes(a.dtype);
  int64_t reach = 0;
  for (auto step = steps.begin(); step != steps.end(); ++step) {
    const auto is_multiple = [&](const auto& larger) { return larger.first % step->first == 0; };
    if (reach < distance && distance < step->first - reach &&
        std::all_of(step, steps.end(), is_multiple))
      return false;
    reach += step->first * (step->second - 1);
  }
  return a.data != b.data;
}

}  // namespace tilewright::ops
