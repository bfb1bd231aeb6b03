#include "gpu.h"

#include <pthread.h>
#include <stdlib.h>

enum { COUNTER_BUCKETS = 64 };

typedef struct stream_counter {
  uint64_t stream;
  int32_t* first;
  int64_t count;
  struct stream_counter* next;
} stream_counter;

typedef struct {
  tw_gpu gpu;
  _Atomic bool is_open;
  void* _Atomic scratch_pool;
  stream_counter* counters[COUNTER_BUCKETS];
  int32_t *spare_counters, *spare_end;
} gpu_state;

static gpu_state gpus[TW_MOST_GPUS];

// Guards all that is made on first use.
static pthread_mutex_t gpus_mutex = PTHREAD_MUTEX_INITIALIZER;

const tw_gpu* tw_open_gpu(tw_call* call, int ordinal) {
  const tw_libcuda* api = tw_cuda(call);
  if (ordinal < 0 || ordinal >= TW_MOST_GPUS)
    tw_fail(call, TW_DEVICE_ERROR, "there is no device cuda:%d", ordinal);
  if (call->status) return NULL;
  gpu_state* state = &gpus[ordinal];
  if (state->is_open) return &state->gpu;

  pthread_mutex_lock(&gpus_mutex);
  if (!state->is_open) {
    tw_gpu gpu = {.api = api, .ordinal = ordinal};
    gpu.multiprocessors = tw_gpu_attribute(call, ordinal, TW_MULTIPROCESSORS);
    gpu.capability = 10 * tw_gpu_attribute(call, ordinal, TW_CAPABILITY_MAJOR) +
                     tw_gpu_attribute(call, ordinal, TW_CAPABILITY_MINOR);
    int handle = 0;
    TW_TRY(call, api, device, &handle, ordinal);
    TW_TRY(call, api, retain_primary_context, &gpu.context, handle);
    state->gpu = gpu;
    state->is_open = !call->status;
  }
  pthread_mutex_unlock(&gpus_mutex);
  return call->status ? NULL : &state->gpu;
}

// The device's own pool would give its memory back at every synchronisation. This one does when
// another allocation of the process needs it.
static void* scratch_pool(tw_call* call, const tw_gpu* gpu) {
  enum { RELEASE_THRESHOLD = 4 };
  gpu_state* state = &gpus[gpu->ordinal];
  if (state->scratch_pool) return state->scratch_pool;
  pthread_mutex_lock(&gpus_mutex);
  if (!state->scratch_pool) {
    const tw_memory_pool_properties properties = {
        .is_pinned = 1, .is_on_device = 1, .ordinal = gpu->ordinal};
    uint64_t kept = UINT64_MAX;
    void* pool = NULL;
    const int mode = tw_relax_capture(gpu->api);
    TW_TRY(call, gpu->api, create_pool, &pool, &properties);
    TW_TRY(call, gpu->api, set_pool_attribute, pool, RELEASE_THRESHOLD, &kept);
    tw_restore_capture(gpu->api, mode);
    state->scratch_pool = pool;
  }
  pthread_mutex_unlock(&gpus_mutex);
  return state->scratch_pool;
}

void* tw_gpu_allocate(tw_call* call, const tw_gpu* gpu, int64_t bytes) {
  const bool was_pushed = tw_enter_context(call, gpu->api, gpu->context);
  void* pool = scratch_pool(call, gpu);
  void* memory = NULL;
  TW_TRY(call, gpu->api, allocate_in_stream, &memory, bytes, pool, call->stream);
  tw_leave_context(gpu->api, was_pushed);
  return memory;
}

void tw_gpu_release(const tw_gpu* gpu, void* stream, void* memory) {
  if (gpu->api->push_context.call(gpu->context) != 0) return;
  gpu->api->release_in_stream.call(memory, stream);
  tw_leave_context(gpu->api, true);
}

// In a stream of its own, so that no work of the user's is waited for and no capture is broken.
static void* zeros_on_gpu(const tw_libcuda* api, tw_call* call, size_t bytes) {
  enum { NON_BLOCKING = 1 };
  const int mode = tw_relax_capture(api);
  void *memory = NULL, *stream = NULL;
  TW_TRY(call, api, allocate, &memory, bytes);
  TW_TRY(call, api, create_stream, &stream, NON_BLOCKING);
  TW_TRY(call, api, fill_in_stream, memory, 0, bytes, stream);
  TW_TRY(call, api, synchronize, stream);
  if (stream) api->destroy_stream.call(stream);
  tw_restore_capture(api, mode);
  return memory;
}

static int32_t* counters_of_stream(gpu_state* state, tw_call* call, uint64_t stream,
                                   int64_t count) {
  enum { PER_PAGE = 4096 };
  stream_counter** bucket = &state->counters[stream % COUNTER_BUCKETS];
  for (const stream_counter* known = *bucket; known; known = known->next) {
    if (known->stream == stream && known->count >= count) return known->first;
  }
  if (state->spare_end - state->spare_counters < count) {
    int32_t* page = zeros_on_gpu(state->gpu.api, call, PER_PAGE * sizeof *page);
    if (call->status) return NULL;
    state->spare_counters = page;
    state->spare_end = page + PER_PAGE;
  }
  stream_counter* entry = tw_zeroed(call, sizeof *entry, _Alignof(stream_counter));
  if (!entry) return NULL;
  *entry = (stream_counter){stream, state->spare_counters, count, *bucket};
  state->spare_counters += count;
  *bucket = entry;
  return entry->first;
}

void* tw_gpu_counters(tw_call* call, const tw_gpu* gpu, int64_t count) {
  const bool was_pushed = tw_enter_context(call, gpu->api, gpu->context);
  int is_capturing = 0;
  uint64_t stream = 0;
  int32_t* first = NULL;
  TW_TRY(call, gpu->api, capture_status, call->stream, &is_capturing);
  if (!is_capturing) TW_TRY(call, gpu->api, stream_id, call->stream, &stream);
  if (!is_capturing && !call->status) {
    pthread_mutex_lock(&gpus_mutex);
    first = counters_of_stream(&gpus[gpu->ordinal], call, stream, count);
    pthread_mutex_unlock(&gpus_mutex);
  }
  tw_leave_context(gpu->api, was_pushed);
  return first;
}

uint32_t* tw_mapped_word(tw_call* call, const tw_gpu* gpu) {
  enum { PAGE_BYTES = 4096, MAPPED_IN_ALL_CONTEXTS = 3 };
  static uint32_t *next, *end;
  pthread_mutex_lock(&gpus_mutex);
  if (next == end) {
    uint32_t* page = tw_zeroed(call, PAGE_BYTES, PAGE_BYTES);
    TW_TRY(call, gpu->api, register_host_memory, page, PAGE_BYTES, MAPPED_IN_ALL_CONTEXTS);
    if (call->status) {
      free(page);
    } else {
      next = page;
      end = page + PAGE_BYTES / sizeof *page;
    }
  }
  uint32_t* word = call->status ? NULL : next++;
  pthread_mutex_unlock(&gpus_mutex);
  return word;
}
