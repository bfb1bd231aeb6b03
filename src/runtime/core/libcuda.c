#include "libcuda.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <unistd.h>

static tw_libcuda libcuda;
static char libcuda_failure[512];  // Why it cannot be used; or empty.
static pid_t libcuda_process;

static tw_phrase describe_result(int result) {
  const char *name = NULL, *explanation = NULL;
  libcuda.error_name.call(result, &name);
  libcuda.error_text.call(result, &explanation);
  tw_phrase phrase;
  if (name && explanation) {
    snprintf(phrase.text, sizeof phrase.text, "%s (%s)", name, explanation);
  } else {
    snprintf(phrase.text, sizeof phrase.text, "error %d", result);
  }
  return phrase;
}

static bool find_driver(void) {
  void* library = dlopen("libcuda.so.1", RTLD_NOW | RTLD_LOCAL);
  if (!library) return false;
#define FIND(field, symbol, ...) \
  libcuda.field.name = #symbol;  \
  if (!(libcuda.field.call = dlsym(library, #symbol))) return false;
  TW_LIBCUDA(FIND)
  return true;
}

static void start_driver(void) {
  libcuda_process = getpid();
  if (!find_driver()) {
    snprintf(libcuda_failure, sizeof libcuda_failure,
             "a CUDA driver of version 12 or later is needed: %s", dlerror());
    return;
  }
  int count = 0;
  const int result = libcuda.init.call(0);
  if (result != 0) {
    snprintf(libcuda_failure, sizeof libcuda_failure, "%s", describe_result(result).text);
  } else if (libcuda.device_count.call(&count) != 0 || count == 0) {
    snprintf(libcuda_failure, sizeof libcuda_failure, "the driver sees no device");
  }
  libcuda.version.call(&libcuda.release_number);
}

bool tw_has_gpu(void) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, start_driver);
  return !*libcuda_failure;
}

const tw_libcuda* tw_cuda(tw_call* call) {
  if (tw_has_gpu()) return &libcuda;
  tw_fail(call, TW_DEVICE_ERROR, "there is no usable GPU; %s", libcuda_failure);
  return NULL;
}

void tw_cuda_fail(tw_call* call, const char* function, int result) {
  enum { OUT_OF_MEMORY = 2 };
  const char* advice = libcuda_process == getpid()
                           ? ""
                           : "; CUDA does not survive a fork, so start this process with 'spawn'";
  tw_fail(call, result == OUT_OF_MEMORY ? TW_NO_DEVICE_MEMORY : TW_DEVICE_ERROR, "%s failed: %s%s",
          function, describe_result(result).text, advice);
}

int tw_current_gpu(tw_call* call) {
  const tw_libcuda* api = tw_cuda(call);
  int ordinal = 0;
  return api && api->current_device.call(&ordinal) == 0 ? ordinal : 0;
}

int tw_gpu_attribute(tw_call* call, int ordinal, int which) {
  const tw_libcuda* api = tw_cuda(call);
  int handle = 0, value = 0;
  TW_TRY(call, api, device, &handle, ordinal);
  TW_TRY(call, api, device_attribute, &value, which, handle);
  return value;
}

bool tw_enter_context(tw_call* call, const tw_libcuda* api, void* context) {
  void* current = NULL;
  TW_TRY(call, api, current_context, &current);
  if (current == context) return false;
  TW_TRY(call, api, push_context, context);
  return !call->status;
}

void tw_leave_context(const tw_libcuda* api, bool was_pushed) {
  void* popped = NULL;
  if (was_pushed) api->pop_context.call(&popped);
}

int tw_relax_capture(const tw_libcuda* api) {
  enum { RELAXED = 2 };
  int mode = RELAXED;
  api->exchange_capture_mode.call(&mode);
  return mode;
}

void tw_restore_capture(const tw_libcuda* api, int mode) { api->exchange_capture_mode.call(&mode); }
