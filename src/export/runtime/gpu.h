// Launches on a GPU, for an exported library. This is what runtime/cuda_backend.cpp and
// runtime/cuda_counters.cpp do for other calls.
#pragma once

#include <stdlib.h>

#include "driver.h"
#include "team.h"

enum { TW_MOST_MAP_AXES = 5 };

// It is never unloaded: a queued launch or a captured graph may outlive any call.
typedef struct {
  void* loaded[TW_MOST_GPUS];
  bool is_adopted;  // By the library of the process's one team of all ranks.
} tw_module;

typedef struct {
  tw_module* module;
  const char* image;
  const char* name;
  unsigned threads, shared_bytes, cluster;
  bool is_persistent, is_cooperative, starts_early, uses_library;
  int parameters, counter;      // How many it has, and which is a counter, if not -1.
  const char* const* failures;  // Those that it may report; or null.
} tw_kernel;

typedef struct {
  void* function;
  int64_t most_blocks;
  uint32_t* report;  // In the host's memory: the number of a failure, or 0.
  void* report_on_gpu;
} tw_loaded_kernel;

typedef struct {
  tw_memory memory;
  int type, swizzle, rank;
  int64_t extents[TW_MOST_MAP_AXES], byte_strides[TW_MOST_MAP_AXES];
  int box[TW_MOST_MAP_AXES];
  _Alignas(128) uint64_t encoded[16];
} tw_map;

typedef struct tw_counter {
  uint64_t stream;
  int32_t* count;
  struct tw_counter* next;
} tw_counter;

// How many blocks the device holds at once: a whole number of clusters, and at least one.
static int64_t tw_resident_blocks(tw_call* call, const tw_kernel* kernel, void* function) {
  enum { CLUSTER_SIZE = 4 };
  const unsigned processors = call->gpu->processors;
  int count = 0;
  if (kernel->cluster == 1) {
    TW_TRY(call, cuOccupancyMaxActiveBlocksPerMultiprocessor, &count, function, kernel->threads,
           kernel->shared_bytes);
    return tw_max(count, 1) * processors;
  }
  tw_launch_attribute size = {.id = CLUSTER_SIZE, .value = {kernel->cluster, 1, 1}};
  const tw_launch_config config = {{kernel->cluster * processors, 1, 1},
                                   {kernel->threads, 1, 1},
                                   kernel->shared_bytes,
                                   NULL,
                                   &size,
                                   1};
  TW_TRY(call, cuOccupancyMaxActiveClusters, &count, function, &config);
  return tw_max(count, 1) * kernel->cluster;
}

static void tw_map_report(tw_call* call, tw_loaded_kernel* loaded) {
  enum { PAGE = 4096, MAPPED_IN_ALL_CONTEXTS = 3 };
  loaded->report = aligned_alloc(PAGE, PAGE);
  if (!loaded->report) return tw_fail(call, TILEWRIGHT_OUT_OF_MEMORY, "there is no memory left");
  *loaded->report = 0;
  TW_TRY(call, cuMemHostRegister_v2, loaded->report, PAGE, MAPPED_IN_ALL_CONTEXTS);
  if (call->status) return free(loaded->report);
  TW_TRY(call, cuMemHostGetDevicePointer_v2, &loaded->report_on_gpu, loaded->report, 0);
}

static void tw_load(tw_call* call, const tw_kernel* kernel, tw_loaded_kernel* loaded) {
  enum { MAX_DYNAMIC_SHARED_BYTES = 8 };
  const int mode = tw_relax_capture();
  void** module = &kernel->module->loaded[call->gpu->ordinal];
  tw_loaded_kernel result = {NULL, INT32_MAX};
  if (!*module) TW_TRY(call, cuModuleLoadData, module, kernel->image);
  if (kernel->uses_library && !kernel->module->is_adopted && !call->status) {
    tw_ask_team(call, call->team->adopt(call->team->self, *module));
    kernel->module->is_adopted = !call->status;
  }
  TW_TRY(call, cuModuleGetFunction, &result.function, *module, kernel->name);
  TW_TRY(call, cuFuncSetAttribute, result.function, MAX_DYNAMIC_SHARED_BYTES, kernel->shared_bytes);
  if (kernel->is_persistent || kernel->is_cooperative)
    result.most_blocks = tw_resident_blocks(call, kernel, result.function);
  if (kernel->failures) tw_map_report(call, &result);
  if (!call->status) *loaded = result;
  tw_restore_capture(mode);
}

// `on_each_gpu` starts as zeros, and belongs to the kernel. `arguments` has room for one more.
static void tw_gpu_launch(tw_call* call, const tw_kernel* kernel, tw_loaded_kernel* on_each_gpu,
                          int64_t grid, void** arguments) {
  enum { MAY_START_EARLY = 6, GRAPHS_START_EARLY_SINCE = 12030, PARTS_WITHOUT_COUNTER = 3 };
  tw_loaded_kernel* loaded = &on_each_gpu[call->gpu->ordinal];
  pthread_mutex_lock(&tw_gpu_lock);
  if (!loaded->function) tw_load(call, kernel, loaded);
  pthread_mutex_unlock(&tw_gpu_lock);
  if (call->status) return;
  if (kernel->failures) {
    const uint32_t number = __atomic_exchange_n(loaded->report, 0, __ATOMIC_RELAXED);
    if (number) {
      return tw_fail(call, TILEWRIGHT_KERNEL_FAULT, "%s (in an earlier call)",
                     kernel->failures[number - 1]);
    }
    arguments[kernel->parameters] = &loaded->report_on_gpu;
  }
  if (kernel->is_cooperative) {
    if (grid > loaded->most_blocks) {
      tw_fail(call, TILEWRIGHT_BAD_ARGUMENT,
              "the %" PRId64 " blocks of %s wait for each other, but this GPU holds only %" PRId64
              " of them at once",
              grid, kernel->name, loaded->most_blocks);
    }
    return TW_TRY(call, cuLaunchCooperativeKernel, loaded->function, grid, 1, 1, kernel->threads, 1,
                  1, kernel->shared_bytes, call->stream, arguments);
  }
  const bool lacks_counter = kernel->counter >= 0 && !*(void**)arguments[kernel->counter];
  const int64_t passing = lacks_counter ? grid / PARTS_WITHOUT_COUNTER : 0;
  tw_launch_attribute early = {.id = MAY_START_EARLY, .value = {1}};
  const tw_launch_config config = {
      {tw_min(grid, loaded->most_blocks + passing), 1, 1},
      {kernel->threads, 1, 1},
      kernel->shared_bytes,
      call->stream,
      &early,
      kernel->starts_early && tw_driver.version >= GRAPHS_START_EARLY_SINCE};
  TW_TRY(call, cuLaunchKernelEx, &config, loaded->function, arguments, NULL);
}

static void* tw_encode(tw_call* call, tw_map* map) {
  enum { NO_INTERLEAVE = 0, PROMOTE_TO_128_BYTES = 2, FILL_WITH_ZEROS = 0 };
  static const int every_element[TW_MOST_MAP_AXES] = {1, 1, 1, 1, 1};
  TW_TRY(call, cuTensorMapEncodeTiled, map->encoded, map->type, map->rank, map->memory.data,
         map->extents, map->byte_strides, map->box, every_element, NO_INTERLEAVE, map->swizzle,
         PROMOTE_TO_128_BYTES, FILL_WITH_ZEROS);
  // Drivers up to 13.1 set a bit that CUTLASS clears for tensors below 128 KiB.
  if (tw_driver.version <= 13010 && map->memory.bytes < 128 << 10)
    map->encoded[1] &= ~(UINT64_C(1) << 21);
  return map->encoded;
}

// Unlike the device's own pool, it keeps its memory across a synchronisation.
static void* tw_scratch_pool(tw_call* call) {
  enum { PINNED = 1, ON_DEVICE = 1, RELEASE_THRESHOLD = 4 };
  void** pool = &call->gpu->scratch_pool;
  pthread_mutex_lock(&tw_gpu_lock);
  if (!*pool) {
    const _Alignas(8) int properties[22] = {PINNED, 0, ON_DEVICE, call->gpu->ordinal};
    uint64_t kept = UINT64_MAX;
    const int mode = tw_relax_capture();
    TW_TRY(call, cuMemPoolCreate, pool, properties);
    TW_TRY(call, cuMemPoolSetAttribute, *pool, RELEASE_THRESHOLD, &kept);
    tw_restore_capture(mode);
  }
  pthread_mutex_unlock(&tw_gpu_lock);
  return *pool;
}

static tw_memory tw_gpu_allocate(tw_call* call, int64_t bytes) {
  void* data = NULL;
  void* pool = bytes > 0 ? tw_scratch_pool(call) : NULL;
  if (pool) TW_TRY(call, cuMemAllocFromPoolAsync, &data, bytes, pool, call->stream);
  return (tw_memory){call->status ? NULL : data, bytes};
}

static void tw_gpu_release(tw_call* call, tw_memory memory) {
  if (memory.data) tw_driver.cuMemFreeAsync(memory.data, call->stream);
}

// Pages of them are cleared in a stream of their own, so that no work of the user's is waited for
// and no capture is broken.
static int32_t* tw_fresh_counter(tw_call* call) {
  enum { PER_PAGE = 4096, NON_BLOCKING = 1 };
  tw_gpu* gpu = call->gpu;
  if (gpu->spare_counters == gpu->spare_end) {
    const int mode = tw_relax_capture();
    void *page = NULL, *stream = NULL;
    TW_TRY(call, cuMemAlloc_v2, &page, PER_PAGE * sizeof(int32_t));
    TW_TRY(call, cuStreamCreate, &stream, NON_BLOCKING);
    TW_TRY(call, cuMemsetD8Async, page, 0, PER_PAGE * sizeof(int32_t), stream);
    TW_TRY(call, cuStreamSynchronize, stream);
    if (stream) tw_driver.cuStreamDestroy_v2(stream);
    tw_restore_capture(mode);
    if (call->status) return NULL;
    gpu->spare_counters = page;
    gpu->spare_end = gpu->spare_counters + PER_PAGE;
  }
  return gpu->spare_counters++;
}

static int32_t* tw_counter_of_stream(tw_call* call) {
  uint64_t stream = 0;
  TW_TRY(call, cuStreamGetId, call->stream, &stream);
  for (const tw_counter* known = call->gpu->counters; known; known = known->next) {
    if (known->stream == stream) return known->count;
  }
  int32_t* count = tw_fresh_counter(call);
  tw_counter* entry = call->status ? NULL : malloc(sizeof *entry);
  if (entry) {
    *entry = (tw_counter){stream, count, call->gpu->counters};
    call->gpu->counters = entry;
  }
  return count;
}

// An int32 that is zero between launches, and that no other stream uses. A graph has none.
static tw_memory tw_gpu_counter(tw_call* call) {
  int is_capturing = 0;
  TW_TRY(call, cuStreamIsCapturing, call->stream, &is_capturing);
  pthread_mutex_lock(&tw_gpu_lock);
  int32_t* count = is_capturing ? NULL : tw_counter_of_stream(call);
  pthread_mutex_unlock(&tw_gpu_lock);
  return (tw_memory){(char*)count, sizeof *count};
}
