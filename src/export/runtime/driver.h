// The CUDA driver and its devices, for an exported library. It is found with dlopen, so the library
// loads where there is none.
#pragma once

#include <dlfcn.h>
#include <pthread.h>

#include "call.h"

enum { TW_MOST_GPUS = 64 };

typedef struct {
  int id, gap;
  unsigned value[16];
} __attribute__((aligned(8))) tw_launch_attribute;

typedef struct {
  unsigned grid[3], block[3], shared_bytes;
  void* stream;
  tw_launch_attribute* attributes;
  unsigned attribute_count;
} tw_launch_config;

// clang-format off
#define TW_DRIVER(X)                                                                               \
  X(cuInit, unsigned)                                                                              \
  X(cuDriverGetVersion, int*)                                                                      \
  X(cuGetErrorName, int, const char**)                                                             \
  X(cuDeviceGet, int*, int)                                                                        \
  X(cuDeviceGetAttribute, int*, int, int)                                                          \
  X(cuDevicePrimaryCtxRetain, void**, int)                                                         \
  X(cuCtxGetDevice, int*)                                                                          \
  X(cuCtxPushCurrent_v2, void*)                                                                    \
  X(cuCtxPopCurrent_v2, void**)                                                                    \
  X(cuThreadExchangeStreamCaptureMode, int*)                                                       \
  X(cuStreamCreate, void**, unsigned)                                                              \
  X(cuStreamDestroy_v2, void*)                                                                     \
  X(cuStreamSynchronize, void*)                                                                    \
  X(cuStreamGetId, void*, uint64_t*)                                                               \
  X(cuStreamIsCapturing, void*, int*)                                                              \
  X(cuMemAlloc_v2, void**, size_t)                                                                 \
  X(cuMemPoolCreate, void**, const void*)                                                          \
  X(cuMemPoolSetAttribute, void*, int, void*)                                                      \
  X(cuMemAllocFromPoolAsync, void**, size_t, void*, void*)                                         \
  X(cuMemHostRegister_v2, void*, size_t, unsigned)                                                 \
  X(cuMemHostGetDevicePointer_v2, void**, void*, unsigned)                                         \
  X(cuMemFreeAsync, void*, void*)                                                                  \
  X(cuMemsetD8Async, void*, unsigned char, size_t, void*)                                          \
  X(cuModuleLoadData, void**, const void*)                                                         \
  X(cuModuleGetFunction, void**, void*, const char*)                                               \
  X(cuFuncSetAttribute, void*, int, int)                                                           \
  X(cuOccupancyMaxActiveBlocksPerMultiprocessor, int*, void*, int, size_t)                         \
  X(cuOccupancyMaxActiveClusters, int*, void*, const tw_launch_config*)                            \
  X(cuLaunchKernelEx, const tw_launch_config*, void*, void**, void**)                              \
  X(cuLaunchCooperativeKernel, void*, unsigned, unsigned, unsigned, unsigned, unsigned, unsigned,  \
    unsigned, void*, void**)                                                                       \
  X(cuTensorMapEncodeTiled, void*, int, uint32_t, void*, const int64_t*, const int64_t*,           \
    const int*, const int*, int, int, int, int)
// clang-format on

static struct {
#define TW_DECLARE(name, ...) int (*name)(__VA_ARGS__);
  TW_DRIVER(TW_DECLARE)
  int version;
  char failure[256];  // Why it cannot be used; or empty.
} tw_driver;

typedef struct tw_gpu {
  int ordinal, processors;
  int capability;  // 86 for 8.6.
  void *context, *scratch_pool;
  struct tw_counter* counters;
  int32_t *spare_counters, *spare_end;
} tw_gpu;

static tw_gpu tw_gpus[TW_MOST_GPUS];

// Guards all that is made on first use.
static pthread_mutex_t tw_gpu_lock = PTHREAD_MUTEX_INITIALIZER;

static const char* tw_error_name(int status) {
  const char* name = NULL;
  tw_driver.cuGetErrorName(status, &name);
  return name ? name : "an unknown error";
}

static void tw_check_driver(tw_call* call, const char* function, int status) {
  enum { OUT_OF_MEMORY = 2 };
  if (status == 0) return;
  tw_fail(call, status == OUT_OF_MEMORY ? TILEWRIGHT_OUT_OF_MEMORY : TILEWRIGHT_DEVICE_ERROR,
          "%s failed: %s", function, tw_error_name(status));
}

#define TW_TRY(call, function, ...) \
  tw_check_driver(call, #function, (call)->status ? 0 : tw_driver.function(__VA_ARGS__))

static void tw_start_driver(void) {
  void* library = dlopen("libcuda.so.1", RTLD_NOW);
#define TW_FIND(name, ...) &&(*(void**)&tw_driver.name = dlsym(library, #name))
  if (!(library TW_DRIVER(TW_FIND))) {
    snprintf(tw_driver.failure, sizeof tw_driver.failure,
             "a CUDA driver of version 12 or later is needed: %s", dlerror());
    return;
  }
  const int status = tw_driver.cuInit(0);
  if (status != 0)
    snprintf(tw_driver.failure, sizeof tw_driver.failure, "%s", tw_error_name(status));
  tw_driver.cuDriverGetVersion(&tw_driver.version);
}

// Its primary context is the one that other libraries in the process use too.
static void tw_open_gpu(tw_call* call, tw_gpu* gpu) {
  enum { MULTIPROCESSORS = 16, CAPABILITY_MAJOR = 75, CAPABILITY_MINOR = 76 };
  int handle = 0, major = 0, minor = 0;
  gpu->ordinal = (int)(gpu - tw_gpus);
  TW_TRY(call, cuDeviceGet, &handle, gpu->ordinal);
  TW_TRY(call, cuDeviceGetAttribute, &gpu->processors, MULTIPROCESSORS, handle);
  TW_TRY(call, cuDeviceGetAttribute, &major, CAPABILITY_MAJOR, handle);
  TW_TRY(call, cuDeviceGetAttribute, &minor, CAPABILITY_MINOR, handle);
  gpu->capability = 10 * major + minor;
  TW_TRY(call, cuDevicePrimaryCtxRetain, &gpu->context, handle);
}

// If the call's tensors are on a GPU, makes that current. A call without tensors takes the current
// GPU, if there is any.
static void tw_enter_gpu(tw_call* call) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  if (call->device == TILEWRIGHT_HOST) return;
  pthread_once(&once, tw_start_driver);
  int ordinal = call->device - TILEWRIGHT_CUDA(0);
  if (call->device == TW_NO_DEVICE) {
    if (*tw_driver.failure) return;
    if (tw_driver.cuCtxGetDevice(&ordinal) != 0) ordinal = 0;
    call->device = TILEWRIGHT_CUDA(ordinal);
  }
  if (*tw_driver.failure)
    return tw_fail(call, TILEWRIGHT_DEVICE_ERROR, "there is no usable GPU; %s", tw_driver.failure);
  if (ordinal >= TW_MOST_GPUS)
    return tw_fail(call, TILEWRIGHT_DEVICE_ERROR, "there is no device cuda:%d", ordinal);
  tw_gpu* gpu = &tw_gpus[ordinal];
  pthread_mutex_lock(&tw_gpu_lock);
  if (!gpu->context) tw_open_gpu(call, gpu);
  pthread_mutex_unlock(&tw_gpu_lock);
  TW_TRY(call, cuCtxPushCurrent_v2, gpu->context);
  if (!call->status) call->gpu = gpu;
}

static void tw_leave_gpu(tw_call* call) {
  void* popped;
  if (call->gpu) tw_driver.cuCtxPopCurrent_v2(&popped);
}

static bool tw_runs_ptx(const tw_call* call, int capability) {
  return call->gpu && call->gpu->capability >= capability;
}

static bool tw_runs_cubin(const tw_call* call, int capability) {
  return tw_runs_ptx(call, capability) && call->gpu->capability / 10 == capability / 10;
}

// Lets this thread load code or take memory while a graph is being captured. The result ends that.
static int tw_relax_capture(void) {
  enum { RELAXED = 2 };
  int mode = RELAXED;
  tw_driver.cuThreadExchangeStreamCaptureMode(&mode);
  return mode;
}

static void tw_restore_capture(int mode) { tw_driver.cuThreadExchangeStreamCaptureMode(&mode); }
