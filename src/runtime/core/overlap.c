#include "overlap.h"

typedef struct {
  int64_t start;  // An address.
  int element, rank;
  int64_t shape[TW_MOST_AXES], strides[TW_MOST_AXES];
} strided;

static strided strided_of(tw_call* call, const tw_signature* signature, int64_t parameter,
                          const int64_t* frame) {
  const tw_parameter* p = &signature->parameters[parameter];
  strided t = {frame[p->word], tw_element_bytes(p->dtype), (int)p->shape.count, {0}, {0}};
  tw_evaluate_all(call, &signature->pool, p->shape, frame, t.shape);
  tw_evaluate_all(call, &signature->pool, p->strides, frame, t.strides);
  return t;
}

// The bytes from its start to its end, but for the axes that step by multiples of `period` bytes.
static int64_t reach_within(const strided* t, int64_t period) {
  int64_t reach = t->element;
  for (int axis = 0; axis < t->rank; ++axis) {
    const int64_t step = t->strides[axis] * t->element;
    if (step % period != 0) reach += (t->shape[axis] - 1) * step;
  }
  return reach;
}

// Whether each keeps to its own part of every row of some length, as columns of one matrix do.
static bool interleave(const strided* a, const strided* b) {
  for (int axis = 0; axis < a->rank; ++axis) {
    const int64_t period = a->strides[axis] * a->element;
    if (a->shape[axis] == 1 || period == 0) continue;
    const int64_t lead = ((b->start - a->start) % period + period) % period;
    if (reach_within(a, period) <= lead && lead + reach_within(b, period) <= period) return true;
  }
  return false;
}

// Whether the same indices name the same bytes in both.
static bool coincide(const strided* a, const strided* b) {
  bool same = a->start == b->start && a->element == b->element && a->rank == b->rank;
  for (int axis = 0; same && axis < a->rank; ++axis)
    same = a->strides[axis] == b->strides[axis] || (a->shape[axis] == 1 && b->shape[axis] == 1);
  return same;
}

bool tw_would_race(tw_call* call, const tw_signature* signature, const tw_rivals* rivals,
                   tw_sharing allowed, const int64_t* frame) {
  if (allowed == TW_SHARE_ANY) return false;
  const strided a = strided_of(call, signature, rivals->written, frame);
  const strided b = strided_of(call, signature, rivals->other, frame);
  return !(allowed == TW_SHARE_IN_PLACE && coincide(&a, &b)) && !interleave(&a, &b);
}
