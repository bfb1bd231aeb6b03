// Whether two strided tensors have memory in common. Exported libraries and the compiler's own
// runtime both use this.
#pragma once

#include <stdbool.h>  // NOLINT(modernize-deprecated-headers)
#include <stdint.h>   // NOLINT(modernize-deprecated-headers)

struct tw_strided {
  int64_t start;  // An address.
  int element, rank;
  const int64_t *shape, *strides;
};

// The bytes from its start to its end, but for the axes that step by multiples of `period` bytes.
static inline int64_t tw_reach_within(const struct tw_strided* t, int64_t period) {
  int64_t reach = t->element;
  for (int axis = 0; axis < t->rank; ++axis) {
    const int64_t step = t->strides[axis] * t->element;
    if (step % period != 0) reach += (t->shape[axis] - 1) * step;
  }
  return reach;
}

// Whether each keeps to its own part of every row of some length, as columns of one matrix do.
static inline bool tw_interleave(const struct tw_strided* a, const struct tw_strided* b) {
  for (int axis = 0; axis < a->rank; ++axis) {
    const int64_t period = a->strides[axis] * a->element;
    if (a->shape[axis] == 1 || period == 0) continue;
    const int64_t lead = ((b->start - a->start) % period + period) % period;
    if (tw_reach_within(a, period) <= lead && lead + tw_reach_within(b, period) <= period)
      return true;
  }
  return false;
}

// Whether the same indices name the same bytes in both.
static inline bool tw_coincide(const struct tw_strided* a, const struct tw_strided* b) {
  bool same = a->start == b->start && a->element == b->element && a->rank == b->rank;
  for (int axis = 0; same && axis < a->rank; ++axis)
    same = a->strides[axis] == b->strides[axis] || (a->shape[axis] == 1 && b->shape[axis] == 1);
  return same;
}
