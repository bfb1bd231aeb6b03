#include "signature.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "exported_team.h"
#include "overlap.h"

static const struct {
  const char* name;
  int bytes;
} dtypes[] = {
    [TILEWRIGHT_BOOL] = {"bool", 1},
    [TILEWRIGHT_INT8] = {"int8", 1},
    [TILEWRIGHT_INT16] = {"int16", 2},
    [TILEWRIGHT_INT32] = {"int32", 4},
    [TILEWRIGHT_INT64] = {"int64", 8},
    [TILEWRIGHT_UINT8] = {"uint8", 1},
    [TILEWRIGHT_UINT16] = {"uint16", 2},
    [TILEWRIGHT_UINT32] = {"uint32", 4},
    [TILEWRIGHT_UINT64] = {"uint64", 8},
    [TILEWRIGHT_FLOAT8_E4M3FN] = {"float8_e4m3fn", 1},
    [TILEWRIGHT_FLOAT8_E5M2] = {"float8_e5m2", 1},
    [TILEWRIGHT_FLOAT16] = {"float16", 2},
    [TILEWRIGHT_BFLOAT16] = {"bfloat16", 2},
    [TILEWRIGHT_FLOAT32] = {"float32", 4},
    [TILEWRIGHT_FLOAT64] = {"float64", 8},
    [TILEWRIGHT_FLOAT4_E2M1FN_X2] = {"float4_e2m1fn_x2", 1},
    [TILEWRIGHT_FLOAT8_E8M0FNU] = {"float8_e8m0fnu", 1},
};

int tw_element_bytes(int64_t dtype) { return dtypes[dtype].bytes; }

void tw_refuse(tw_call* call, tw_status status, const tw_signature* signature, int64_t parameter,
               const char* format, ...) {
  const tw_parameter* p = &signature->parameters[parameter];
  char fault[1024];
  va_list values;
  va_start(values, format);
  vsnprintf(fault, sizeof fault, format, values);
  va_end(values);
  tw_fail(call, status, "%s '%s' %s", p->is_output ? "output" : "argument",
          signature->pool.texts[p->name], fault);
}

// A tensor that is being bound to its parameter.
typedef struct {
  tw_call* call;
  const tw_signature* signature;
  int64_t index;
  const tw_parameter* parameter;
  const tilewright_tensor* tensor;
  int64_t* frame;
} binding;

#define REFUSE(b, status, ...) tw_refuse((b)->call, status, (b)->signature, (b)->index, __VA_ARGS__)

static tw_phrase listed(int count, const int64_t* values) {
  tw_phrase list = {""};
  for (int i = 0, used = 0; i < count; ++i) {
    used +=
        snprintf(list.text + used, sizeof list.text - used, "%s%" PRId64, i ? ", " : "", values[i]);
  }
  return list;
}

static int64_t stride_of(const tilewright_tensor* tensor, int axis) {
  if (tensor->strides) return tensor->strides[axis];
  uint64_t dense = 1;
  while (++axis < tensor->rank) dense *= tensor->shape[axis];
  return (int64_t)dense;
}

// Whether any two elements of a measured tensor are this axis's stride apart.
static bool stride_matters(const binding* b, int axis) {
  return b->tensor->shape[axis] > 1 && b->frame[b->parameter->word + 1] > 0;
}

static bool is_known_dtype(int dtype) {
  return dtype > 0 && dtype < (int)(sizeof dtypes / sizeof *dtypes);
}

// A mask may come as bytes, and packed floats as anything of their size.
static bool stands_for(int given, int64_t wanted) {
  if (given == wanted) return true;
  if (wanted == TILEWRIGHT_BOOL) return given == TILEWRIGHT_INT8 || given == TILEWRIGHT_UINT8;
  return wanted == TILEWRIGHT_FLOAT4_E2M1FN_X2 && is_known_dtype(given) && dtypes[given].bytes == 1;
}

static void check_kind(const binding* b) {
  const tilewright_tensor* t = b->tensor;
  const int rank = (int)b->parameter->shape.count;
  if (!stands_for(t->dtype, b->parameter->dtype)) {
    REFUSE(b, TW_BAD_TYPE, "must have dtype %s, not %s", dtypes[b->parameter->dtype].name,
           is_known_dtype(t->dtype) ? dtypes[t->dtype].name : "an unknown one");
  } else if (t->rank != rank && (t->rank < 0 || t->rank > TW_MOST_AXES || !t->shape)) {
    REFUSE(b, TW_BAD_VALUE, "must have rank %d, not %d", rank, t->rank);
  } else if (t->rank != rank) {
    REFUSE(b, TW_BAD_VALUE, "must have rank %d, but its shape is (%s)", rank,
           listed(t->rank, t->shape).text);
  } else if (!t->shape) {
    REFUSE(b, TW_BAD_VALUE, "has no shape");
  }
}

// Enters the memory from the tensor's first element to the end of its last.
static void measure(const binding* b) {
  const tilewright_tensor* t = b->tensor;
  const int element = dtypes[b->parameter->dtype].bytes;
  int64_t* memory = &b->frame[b->parameter->word];
  memory[0] = (int64_t)t->data;
  memory[1] = 0;
  bool is_empty = false;
  for (int axis = 0; axis < t->rank; ++axis) {
    if (t->shape[axis] < 0) return REFUSE(b, TW_BAD_VALUE, "has a negative size on axis %d", axis);
    is_empty |= t->shape[axis] == 0;
  }
  if (is_empty) return;
  int64_t span = 1, reach;
  for (int axis = t->rank; axis-- > 0;) {
    if (t->shape[axis] == 1) continue;
    const int64_t stride = stride_of(t, axis);
    if (stride < 0) return REFUSE(b, TW_BAD_VALUE, "has a negative stride on axis %d", axis);
    if (__builtin_mul_overflow(t->shape[axis] - 1, stride, &reach) ||
        __builtin_add_overflow(span, reach, &span))
      return REFUSE(b, TW_BAD_VALUE, "is too large");
  }
  if (__builtin_mul_overflow(span, element, &memory[1])) REFUSE(b, TW_BAD_VALUE, "is too large");
  if (!t->data) REFUSE(b, TW_BAD_VALUE, "has no storage");
  if (memory[0] & (element - 1)) {
    REFUSE(b, TW_BAD_VALUE, "is not aligned to the size of a %s", dtypes[b->parameter->dtype].name);
  }
}

// As in "must have shape (n, 4) = (7, 4), not (7, 5)".
static void refuse_layout(const binding* b, const char* what, tw_text names, const int64_t* wanted,
                          const int64_t* given) {
  const char* symbols = b->signature->pool.texts[names];
  const tw_phrase values = listed(b->tensor->rank, wanted);
  const bool says_more = *symbols && strcmp(symbols, values.text) != 0;
  REFUSE(b, TW_BAD_VALUE, "must have %s (%s%s%s), not (%s)", what, says_more ? symbols : "",
         says_more ? ") = (" : "", values.text, listed(b->tensor->rank, given).text);
}

static void check_layout(const binding* b) {
  const tilewright_tensor* t = b->tensor;
  int64_t wanted[TW_MOST_AXES], strides[TW_MOST_AXES];
  tw_evaluate_all(b->call, &b->signature->pool, b->parameter->shape, b->frame, wanted);
  for (int axis = 0; axis < t->rank; ++axis) {
    if (t->shape[axis] != wanted[axis])
      return refuse_layout(b, "shape", b->parameter->shape_names, wanted, t->shape);
  }
  tw_evaluate_all(b->call, &b->signature->pool, b->parameter->strides, b->frame, wanted);
  bool differ = false;
  for (int axis = 0; axis < t->rank; ++axis) {
    strides[axis] = stride_of(t, axis);
    differ |= strides[axis] != wanted[axis] && stride_matters(b, axis);
  }
  if (differ) refuse_layout(b, "strides", b->parameter->strides_names, wanted, strides);
}

static binding binding_of(tw_call* call, const tw_signature* signature, int64_t index,
                          const tilewright_tensor* tensor, int64_t* frame) {
  return (binding){call, signature, index, &signature->parameters[index], tensor, frame};
}

// An inexact or negative solution fails the check of the whole shape, which says more.
static int64_t solve(tw_call* call, const tw_signature* signature, const tw_size* size,
                     const tw_argument* arguments, int64_t* frame) {
  const tw_pool* pool = &signature->pool;
  const tw_source* chosen = NULL;
  bool binds = false;
  for (int64_t i = 0; i < size->sources.count && !binds; ++i) {
    const tw_source* s = &signature->sources[size->sources.first + i];
    const binding b =
        binding_of(call, signature, s->parameter, arguments[s->parameter].tensor, frame);
    if (!b.tensor || tw_evaluate(call, pool, s->scale, frame) == 0) continue;
    binds = !s->is_stride || stride_matters(&b, (int)s->axis);
    if (!chosen || binds) chosen = s;
  }
  if (!chosen) return 0;

  const tilewright_tensor* t = arguments[chosen->parameter].tensor;
  const uint64_t given =
      chosen->is_stride ? stride_of(t, (int)chosen->axis) : t->shape[chosen->axis];
  const uint64_t rest = given * chosen->packing - tw_evaluate(call, pool, chosen->offset, frame);
  const int64_t scale = tw_evaluate(call, pool, chosen->scale, frame);
  const int64_t value = scale == -1 ? (int64_t)-rest : (int64_t)rest / scale;
  if (value > size->most && binds) {
    tw_refuse(call, TW_BAD_VALUE, signature, chosen->parameter,
              "makes '%s' %" PRId64 ", which does not fit %s", pool->texts[size->name], value,
              pool->texts[size->type]);
  }
  return value < 0 || value > size->most ? 0 : value;
}

void tw_bind_inputs(tw_call* call, const tw_signature* signature, const tw_argument* arguments,
                    int64_t* frame) {
  for (int64_t i = 0; i < signature->parameter_count && !call->status; ++i) {
    const tw_parameter* p = &signature->parameters[i];
    if (!p->is_tensor) {
      frame[p->word] = arguments[i].integer;
      continue;
    }
    frame[p->word] = frame[p->word + 1] = 0;
    if (p->is_output) continue;
    const binding b = binding_of(call, signature, i, arguments[i].tensor, frame);
    if (b.tensor) {
      check_kind(&b);
      if (!call->status) measure(&b);
    } else if (p->is_used) {
      REFUSE(&b, TW_BAD_TYPE, "is %s, but the kernel uses it", signature->null);
    }
  }
  for (int64_t i = 0; i < signature->size_count && !call->status; ++i) {
    const tw_size* size = &signature->sizes[i];
    frame[size->word] = solve(call, signature, size, arguments, frame);
  }
  for (int64_t i = 0; i < signature->parameter_count && !call->status; ++i) {
    const tw_parameter* p = &signature->parameters[i];
    if (!p->is_tensor || p->is_output || !arguments[i].tensor) continue;
    const binding b = binding_of(call, signature, i, arguments[i].tensor, frame);
    check_layout(&b);
  }
}

void tw_bind_output(tw_call* call, const tw_signature* signature, int64_t parameter,
                    const tilewright_tensor* tensor, int64_t* frame) {
  const binding b = binding_of(call, signature, parameter, tensor, frame);
  measure(&b);
  check_layout(&b);
}

void tw_bind_team(const tw_signature* signature, const tilewright_team* team, int64_t* frame) {
  const int64_t values[] = {team->rank, team->size, team->is_mapped, (int64_t)team->link};
  memcpy(&frame[signature->team], values, sizeof values);
}

void tw_locate(tw_call* call, const tw_signature* signature, int64_t parameter, int device,
               tw_place* place) {
  if (device < TILEWRIGHT_HOST) {
    tw_refuse(call, TW_BAD_VALUE, signature, parameter, "is on the unknown device %d", device);
  } else if (place->device == TW_NO_DEVICE) {
    *place = (tw_place){device, parameter};
  } else if (device != place->device) {
    tw_refuse(call, TW_BAD_VALUE, signature, parameter, "is on %s, but '%s' is on %s",
              tw_device_name(device).text,
              signature->pool.texts[signature->parameters[place->first].name],
              tw_device_name(place->device).text);
  }
}

static bool are_distinct(tw_call* call, const tw_signature* signature, const int64_t* frame) {
  for (int64_t i = 0; i < signature->rival_count; ++i) {
    const tw_rivals* rivals = &signature->rivals[i];
    if (tw_are_apart(signature, rivals, frame)) continue;
    if (signature->forbids_overlap) {
      tw_refuse(call, TW_BAD_VALUE, signature, rivals->written,
                "is written, so it must not overlap '%s'",
                signature->pool.texts[signature->parameters[rivals->other].name]);
    }
    return false;
  }
  return true;
}

bool tw_holds(tw_call* call, const tw_signature* signature, const tw_fact* fact,
              const int64_t* frame) {
  enum { IS_MAPPED = 2 };
  switch (fact->kind) {
    case TW_DISTINCT: return are_distinct(call, signature, frame);
    case TW_MAPPED: return frame[signature->team + IS_MAPPED] != 0;
    case TW_HOLDS: return tw_evaluate(call, &signature->pool, fact->subject, frame) != 0;
    case TW_ALIGNED: {
      const int64_t* memory = &frame[signature->parameters[fact->subject].word];
      return memory[0] % TW_VECTOR_BYTES == 0 && memory[1] > 0;
    }
    default: {
      const int64_t size = frame[signature->sizes[fact->subject].word];
      return fact->kind == TW_ONE ? size == 1 : size > 0 && size % fact->factor == 0;
    }
  }
}
