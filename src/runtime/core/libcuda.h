// The part of the CUDA driver's interface that Tilewright uses. It is found with dlopen, so neither
// building nor loading needs CUDA. Handles and device addresses are plain pointers here.
#pragma once

#include "call.h"

enum { TW_MULTIPROCESSORS = 16, TW_CAPABILITY_MAJOR = 75, TW_CAPABILITY_MINOR = 76 };

typedef struct __attribute__((aligned(128))) {
  uint64_t words[16];
} tw_tensor_map;

typedef struct __attribute__((aligned(8))) {
  int id, gap;
  unsigned value[16];
} tw_launch_attribute;

typedef struct {
  unsigned grid[3], block[3], shared_bytes;
  void* stream;
  tw_launch_attribute* attributes;
  unsigned attribute_count;
} tw_launch_config;

typedef struct __attribute__((aligned(8))) {
  int is_pinned, handle_types, is_on_device, ordinal;
  char rest[72];
} tw_memory_pool_properties;

// Our name for each function, the driver's, and its parameters.
// clang-format off
#define TW_LIBCUDA(X)                                                                              \
  X(init, cuInit, unsigned)                                                                        \
  X(version, cuDriverGetVersion, int*)                                                             \
  X(error_name, cuGetErrorName, int, const char**)                                                 \
  X(error_text, cuGetErrorString, int, const char**)                                               \
  X(device_count, cuDeviceGetCount, int*)                                                          \
  X(device, cuDeviceGet, int*, int)                                                                \
  X(device_attribute, cuDeviceGetAttribute, int*, int, int)                                        \
  X(retain_primary_context, cuDevicePrimaryCtxRetain, void**, int)                                 \
  X(current_context, cuCtxGetCurrent, void**)                                                      \
  X(current_device, cuCtxGetDevice, int*)                                                          \
  X(push_context, cuCtxPushCurrent_v2, void*)                                                      \
  X(pop_context, cuCtxPopCurrent_v2, void**)                                                       \
  X(exchange_capture_mode, cuThreadExchangeStreamCaptureMode, int*)                                \
  X(synchronize, cuStreamSynchronize, void*)                                                       \
  X(create_stream, cuStreamCreate, void**, unsigned)                                               \
  X(destroy_stream, cuStreamDestroy_v2, void*)                                                     \
  X(stream_id, cuStreamGetId, void*, uint64_t*)                                                    \
  X(capture_status, cuStreamIsCapturing, void*, int*)                                              \
  X(allocate, cuMemAlloc_v2, void**, size_t)                                                       \
  X(release, cuMemFree_v2, void*)                                                                  \
  X(create_pool, cuMemPoolCreate, void**, const tw_memory_pool_properties*)                        \
  X(set_pool_attribute, cuMemPoolSetAttribute, void*, int, void*)                                  \
  X(allocate_in_stream, cuMemAllocFromPoolAsync, void**, size_t, void*, void*)                     \
  X(release_in_stream, cuMemFreeAsync, void*, void*)                                               \
  X(fill_in_stream, cuMemsetD8Async, void*, unsigned char, size_t, void*)                          \
  X(copy_in_stream, cuMemcpyDtoDAsync_v2, void*, const void*, size_t, void*)                       \
  X(register_host_memory, cuMemHostRegister_v2, void*, size_t, unsigned)                           \
  X(device_address, cuMemHostGetDevicePointer_v2, void**, void*, unsigned)                         \
  X(upload, cuMemcpyHtoD_v2, void*, const void*, size_t)                                           \
  X(download, cuMemcpyDtoH_v2, void*, const void*, size_t)                                         \
  X(load_module, cuModuleLoadData, void**, const void*)                                            \
  X(find_function, cuModuleGetFunction, void**, void*, const char*)                                \
  X(set_function_attribute, cuFuncSetAttribute, void*, int, int)                                   \
  X(resident_blocks, cuOccupancyMaxActiveBlocksPerMultiprocessor, int*, void*, int, size_t)        \
  X(resident_clusters, cuOccupancyMaxActiveClusters, int*, void*, const tw_launch_config*)         \
  X(launch, cuLaunchKernelEx, const tw_launch_config*, void*, void**, void**)                      \
  X(launch_together, cuLaunchCooperativeKernel, void*, unsigned, unsigned, unsigned, unsigned,     \
    unsigned, unsigned, unsigned, void*, void**)                                                   \
  X(encode_tensor_map, cuTensorMapEncodeTiled, tw_tensor_map*, int, uint32_t, void*,               \
    const int64_t*, const int64_t*, const int*, const int*, int, int, int, int)                    \
  X(encode_im2col_map, cuTensorMapEncodeIm2col, tw_tensor_map*, int, uint32_t, void*,              \
    const int64_t*, const int64_t*, const int*, const int*, int, int, const int*, int, int, int,   \
    int)
// clang-format on

#define TW_DECLARE(field, symbol, ...) \
  struct {                             \
    int (*call)(__VA_ARGS__);          \
    const char* name;                  \
  } field;

typedef struct {
  TW_LIBCUDA(TW_DECLARE)
  int release_number;  // 13010 for CUDA 13.1.
} tw_libcuda;

#undef TW_DECLARE

// The first use starts the driver, which then stays loaded for good.
TW_API bool tw_has_gpu(void);

// Null, and a failure with the reason, if there is no usable GPU.
TW_API const tw_libcuda* tw_cuda(tw_call* call);

// Fails the call with what a function of the driver has returned.
TW_API void tw_cuda_fail(tw_call* call, const char* function, int result);

// Calls a function of the driver, unless the call has failed.
#define TW_TRY(tw_call_, api, function, ...)                                        \
  do {                                                                              \
    const int result_ = (tw_call_)->status ? 0 : (api)->function.call(__VA_ARGS__); \
    if (result_) tw_cuda_fail(tw_call_, (api)->function.name, result_);             \
  } while (0)

// The device of the calling thread's context, or else the first.
TW_API int tw_current_gpu(tw_call* call);

TW_API int tw_gpu_attribute(tw_call* call, int ordinal, int which);

// Makes a context current, and says whether `tw_leave_context` must undo that.
TW_API bool tw_enter_context(tw_call* call, const tw_libcuda* api, void* context);
TW_API void tw_leave_context(const tw_libcuda* api, bool was_pushed);

// Lets this thread load code or take memory while a graph is being captured. The result ends that.
TW_API int tw_relax_capture(const tw_libcuda* api);
TW_API void tw_restore_capture(const tw_libcuda* api, int mode);
