// One call of an exported kernel: its errors, its arguments and the arithmetic of its sizes. This
// is what runtime/signature.cpp and runtime/formula.cpp do for other calls.
//
// The first error sticks, and what follows it does nothing, so generated code needs no jumps.
#pragma once

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#include "exported_team.h"
#include "interface.h"
#include "strides.h"

enum { TW_MOST_AXES = 12, TW_NO_DEVICE = -1 };

typedef struct {
  const char* name;
  void* stream;
  int status;
  int device;  // TW_NO_DEVICE until a tensor says.
  const char* first_tensor;
  struct tw_gpu* gpu;  // Set while its context is current.
  const tilewright_team* team;
  int64_t staged;  // The bytes of the team's staging memory that are taken.
} tw_call;

typedef struct {
  char* data;
  int64_t bytes;
} tw_memory;

typedef struct {
  tw_memory memory;
  const char* name;
  const tilewright_tensor* given;
  int64_t strides[TW_MOST_AXES];
} tw_tensor;

// An extent or stride that equals `scale * size + offset`.
typedef struct {
  const tw_tensor* tensor;
  int axis;
  bool is_stride;
  int64_t scale, offset, packing;
} tw_source;

static const struct {
  const char* name;
  int bytes;
} tw_dtypes[] = {{"none", 0},
                 {"bool", 1},
                 {"int8", 1},
                 {"int16", 2},
                 {"int32", 4},
                 {"int64", 8},
                 {"uint8", 1},
                 {"uint16", 2},
                 {"uint32", 4},
                 {"uint64", 8},
                 {"float8_e4m3fn", 1},
                 {"float8_e5m2", 1},
                 {"float16", 2},
                 {"bfloat16", 2},
                 {"float32", 4},
                 {"float64", 8},
                 {"float4_e2m1fn_x2", 1},
                 {"float8_e8m0fnu", 1}};

static __thread char tw_message[1024];

__attribute__((format(printf, 3, 4))) static void tw_fail(tw_call* call, int status,
                                                          const char* format, ...) {
  if (call->status) return;
  call->status = status;
  const int used = snprintf(tw_message, sizeof tw_message, "%.200s: ", call->name);
  va_list values;
  va_start(values, format);
  vsnprintf(tw_message + used, sizeof tw_message - used, format, values);
  va_end(values);
}

#define TW_REFUSE(call, tensor, format, ...) \
  tw_fail(call, TILEWRIGHT_BAD_ARGUMENT, "argument '%s' " format, (tensor)->name, ##__VA_ARGS__)

typedef struct {
  char text[TW_MOST_AXES * 22 + 1];
} tw_text;

static tw_text tw_list(int count, const int64_t* values) {
  tw_text list = {""};
  for (int i = 0; i < count; ++i)
    sprintf(strchr(list.text, 0), "%s%" PRId64, i ? ", " : "", values[i]);
  return list;
}

static tw_text tw_device_name(int device) {
  tw_text name = {"the CPU"};
  if (device > TILEWRIGHT_HOST) sprintf(name.text, "cuda:%d", device - TILEWRIGHT_CUDA(0));
  return name;
}

static bool tw_stride_matters(const tw_tensor* t, int axis) {
  return t->given->shape[axis] > 1 && t->memory.bytes > 0;
}

// Finds a tensor's strides, and the memory from its first element to the end of its last.
static void tw_measure(tw_call* call, tw_tensor* t) {
  const tilewright_tensor* given = t->given;
  const int element = tw_dtypes[given->dtype].bytes;
  bool is_empty = false;
  for (int axis = 0; axis < given->rank; ++axis) {
    if (given->shape[axis] < 0) return TW_REFUSE(call, t, "has a negative size on axis %d", axis);
    is_empty |= given->shape[axis] == 0;
  }
  int64_t dense = 1, span = 1, reach;
  for (int axis = given->rank; axis-- > 0; dense *= given->shape[axis]) {
    const int64_t stride = t->strides[axis] = given->strides ? given->strides[axis] : dense;
    if (is_empty || given->shape[axis] == 1) continue;
    if (stride < 0) return TW_REFUSE(call, t, "has a negative stride on axis %d", axis);
    if (__builtin_mul_overflow(given->shape[axis] - 1, stride, &reach) ||
        __builtin_add_overflow(span, reach, &span) || span > INT64_MAX / element)
      return TW_REFUSE(call, t, "is too large");
  }
  t->memory = (tw_memory){given->data, is_empty ? 0 : span * element};
  if (is_empty) return;
  if (!given->data) TW_REFUSE(call, t, "has no storage");
  if ((uintptr_t)given->data % element)
    TW_REFUSE(call, t, "is not aligned to the size of a %s", tw_dtypes[given->dtype].name);
}

static void tw_locate(tw_call* call, const tw_tensor* t) {
  const int device = t->given->device;
  if (device < TILEWRIGHT_HOST) return TW_REFUSE(call, t, "is on the unknown device %d", device);
  if (!call->first_tensor) {
    call->first_tensor = t->name;
    call->device = device;
  } else if (device != call->device) {
    TW_REFUSE(call, t, "is on %s, but '%s' is on %s", tw_device_name(device).text,
              call->first_tensor, tw_device_name(call->device).text);
  }
}

// Checks all that does not depend on the dynamic sizes.
static tw_tensor tw_accept(tw_call* call, const tilewright_tensor* given, const char* name,
                           int dtype, int rank, bool is_used) {
  tw_tensor t = {.name = name, .given = given};
  if (!given) {
    if (is_used) TW_REFUSE(call, &t, "is null, but the kernel uses it");
  } else if (given->dtype != dtype) {
    const bool is_known = (uint32_t)given->dtype < sizeof tw_dtypes / sizeof *tw_dtypes;
    TW_REFUSE(call, &t, "must have dtype %s, not %s", tw_dtypes[dtype].name,
              is_known ? tw_dtypes[given->dtype].name : "an unknown one");
  } else if (given->rank != rank) {
    TW_REFUSE(call, &t, "must have rank %d, not %d", rank, given->rank);
  } else if (!given->shape) {
    TW_REFUSE(call, &t, "has no shape");
  } else {
    tw_measure(call, &t);
    tw_locate(call, &t);
  }
  return t;
}

// A dynamic size, from the first source that the call really has. An inexact or negative solution
// fails the check of the whole shape, which says more.
static int64_t tw_solve(tw_call* call, const char* name, int64_t most, int count,
                        const tw_source* sources) {
  const tw_source* chosen = NULL;
  bool binds = false;
  for (const tw_source* s = sources; s < sources + count && !binds; ++s) {
    if (!s->tensor->given || s->scale == 0) continue;
    binds = !s->is_stride || tw_stride_matters(s->tensor, s->axis);
    if (!chosen || binds) chosen = s;
  }
  if (!chosen) return 0;
  const tw_tensor* t = chosen->tensor;
  const int64_t rest =
      (chosen->is_stride ? t->strides : t->given->shape)[chosen->axis] * chosen->packing -
      chosen->offset;
  const int64_t value = chosen->scale == -1 ? -rest : rest / chosen->scale;
  if (value > most && binds)
    TW_REFUSE(call, t, "makes '%s' %" PRId64 ", but the limit is %" PRId64, name, value, most);
  return value < 0 || value > most ? 0 : value;
}

static void tw_check_layout(tw_call* call, const tw_tensor* t, const int64_t* shape,
                            const int64_t* strides) {
  const int rank = t->given->rank;
  if (memcmp(t->given->shape, shape, rank * sizeof *shape) != 0) {
    return TW_REFUSE(call, t, "must have shape (%s), not (%s)", tw_list(rank, shape).text,
                     tw_list(rank, t->given->shape).text);
  }
  for (int axis = 0; axis < rank; ++axis) {
    if (t->strides[axis] != strides[axis] && tw_stride_matters(t, axis)) {
      return TW_REFUSE(call, t, "must have strides (%s), not (%s)", tw_list(rank, strides).text,
                       tw_list(rank, t->strides).text);
    }
  }
}

static bool tw_is_aligned(tw_memory m) { return (uintptr_t)m.data % 16 == 0 && m.bytes > 0; }

static bool tw_are_apart(tw_memory a, tw_memory b) {
  const uintptr_t x = (uintptr_t)a.data, y = (uintptr_t)b.data;
  return a.bytes == 0 || b.bytes == 0 || x + a.bytes <= y || y + b.bytes <= x;
}

static void tw_check_apart(tw_call* call, const tw_tensor* written, const tw_tensor* other) {
  if (!tw_are_apart(written->memory, other->memory))
    TW_REFUSE(call, written, "is written, so it must not overlap '%s'", other->name);
}

static struct tw_strided tw_view_of(const tw_tensor* t) {
  return (struct tw_strided){(int64_t)t->memory.data, tw_dtypes[t->given->dtype].bytes,
                             t->given->rank, t->given->shape, t->strides};
}

static void tw_check_sharing(tw_call* call, const tw_tensor* written, const tw_tensor* other,
                             bool may_coincide) {
  if (tw_are_apart(written->memory, other->memory)) return;
  const struct tw_strided a = tw_view_of(written), b = tw_view_of(other);
  if (!tw_interleave(&a, &b) && !(may_coincide && tw_coincide(&a, &b)))
    TW_REFUSE(call, written, "overlaps '%s', and threads would race on the two", other->name);
}

static void tw_lack_target(tw_call* call, const char* targets) {
  tw_fail(call, TILEWRIGHT_NO_TARGET,
          "there is no code that %s can run; the library was built for %s",
          tw_device_name(call->device).text, targets);
}

static tw_memory tw_view(tw_call* call, const char* name, tw_memory over, int element) {
  if ((uintptr_t)over.data % element)
    tw_fail(call, TILEWRIGHT_BAD_ARGUMENT, "the view '%s' is not aligned to its elements", name);
  return over;
}

static int64_t tw_scratch_bytes(tw_call* call, const char* name, int64_t bytes, int rank,
                                const int64_t* shape) {
  for (int axis = 0; axis < rank; ++axis) {
    if (__builtin_mul_overflow(bytes, shape[axis] < 0 ? 0 : shape[axis], &bytes))
      tw_fail(call, TILEWRIGHT_BAD_ARGUMENT, "the scratch buffer '%s' is too large", name);
  }
  return call->status ? 0 : bytes;
}

static bool tw_should_launch(tw_call* call, int64_t grid) {
  if (grid > INT32_MAX)
    tw_fail(call, TILEWRIGHT_BAD_ARGUMENT, "a grid of %" PRId64 " blocks is too large", grid);
  return grid > 0 && !call->status;
}

// Each integer is kept in an int64_t, and the code is compiled to wrap. `text` is the expression.

static int64_t tw_int32(tw_call* call, const char* text, int64_t exact) {
  if (exact != (int32_t)exact) {
    tw_fail(call, TILEWRIGHT_BAD_ARGUMENT,
            "with these arguments, %s is %" PRId64 ", which does not fit int32", text, exact);
  }
  return (int32_t)exact;
}

static int64_t tw_undefined(tw_call* call, const char* text, int64_t right) {
  tw_fail(call, TILEWRIGHT_BAD_ARGUMENT,
          "with these arguments, %s is undefined: its right side is %" PRId64, text, right);
  return 1;
}

static int64_t tw_divisor(tw_call* call, const char* text, int64_t b) {
  return b != 0 ? b : tw_undefined(call, text, b);
}

static int64_t tw_shift(tw_call* call, const char* text, int64_t b, int bits) {
  return b >= 0 && b < bits ? b : tw_undefined(call, text, b);
}

static int64_t tw_abs(int64_t a) { return a < 0 ? -a : a; }
static int64_t tw_min(int64_t a, int64_t b) { return a < b ? a : b; }
static int64_t tw_max(int64_t a, int64_t b) { return a < b ? b : a; }
static uint64_t tw_unsigned_min(uint64_t a, uint64_t b) { return a < b ? a : b; }
static uint64_t tw_unsigned_max(uint64_t a, uint64_t b) { return a < b ? b : a; }
static int64_t tw_trunc_div(int64_t a, int64_t b) { return b == -1 ? -a : a / b; }
static int64_t tw_trunc_mod(int64_t a, int64_t b) { return b == -1 ? 0 : a % b; }

static int64_t tw_floor_div(int64_t a, int64_t b) {
  return tw_trunc_div(a, b) - (tw_trunc_mod(a, b) != 0 && (a < 0) != (b < 0));
}
static int64_t tw_floor_mod(int64_t a, int64_t b) { return a - tw_floor_div(a, b) * b; }
