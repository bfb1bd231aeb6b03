// One call of a kernel, and how it fails.
//
// The files of this folder are the runtime's core. They are C, so that the library can link them
// and an exported library can be built with them. What they run is data: see formula.h.
#pragma once

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#include "interface.h"

// An exported library makes the core static, so that a program can link several.
#ifndef TW_API
#ifdef __cplusplus
#define TW_API extern "C"
#else
#define TW_API
#endif
#endif

typedef enum {
  TW_OK,
  TW_BAD_TYPE,
  TW_BAD_VALUE,
  TW_NO_TARGET,
  TW_NO_HOST_MEMORY,
  TW_NO_DEVICE_MEMORY,
  TW_DEVICE_ERROR,
  TW_KERNEL_FAULT,
  TW_STOPPED,  // By a function of the caller's, which knows why.
} tw_status;

// It starts as zeros. The first failure sticks, and what follows it does nothing.
typedef struct {
  const char* name;  // If set, it starts each message.
  void* stream;
  const struct tilewright_team* team;
  tw_status status;
} tw_call;

// Why the calling thread's last call that failed did so.
TW_API const char* tw_last_error(void);

TW_API void tw_fail(tw_call* call, tw_status status, const char* format, ...)
    __attribute__((format(printf, 3, 4)));

// Takes what one of a team's functions has returned.
TW_API void tw_heed_team(tw_call* call, const char* failure);

// Zeroed memory that `free` releases; or null, and a failure.
TW_API void* tw_zeroed(tw_call* call, size_t bytes, size_t alignment);

// A part of a message.
typedef struct {
  char text[272];
} tw_phrase;

// `device` is numbered as in a tilewright_tensor.
TW_API tw_phrase tw_device_name(int device);

static inline int64_t tw_min(int64_t a, int64_t b) { return a < b ? a : b; }
static inline int64_t tw_max(int64_t a, int64_t b) { return a < b ? b : a; }
static inline int64_t tw_round_up(int64_t a, int64_t step) { return (a + step - 1) / step * step; }
