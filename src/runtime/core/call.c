#include "call.h"

#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static __thread char last_error[2048];

const char* tw_last_error(void) { return last_error; }

void tw_fail(tw_call* call, tw_status status, const char* format, ...) {
  if (call->status) return;
  call->status = status;
  const int used = call->name ? snprintf(last_error, sizeof last_error, "%.200s: ", call->name) : 0;
  va_list values;
  va_start(values, format);
  vsnprintf(last_error + used, sizeof last_error - used, format, values);
  va_end(values);
}

void tw_heed_team(tw_call* call, const char* failure) {
  if (failure) tw_fail(call, TW_DEVICE_ERROR, "%s", failure);
}

void* tw_zeroed(tw_call* call, size_t bytes, size_t alignment) {
  void* memory = NULL;
  if (posix_memalign(&memory, alignment, bytes) == 0) return memset(memory, 0, bytes);
  tw_fail(call, TW_NO_HOST_MEMORY, "there is no memory left");
  return NULL;
}

tw_phrase tw_device_name(int device) {
  tw_phrase name = {"the CPU"};
  if (device > TILEWRIGHT_HOST)
    snprintf(name.text, sizeof name.text, "cuda:%d", device - TILEWRIGHT_CUDA(0));
  return name;
}
