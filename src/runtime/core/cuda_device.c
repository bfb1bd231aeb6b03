#include "cuda_device.h"

#include <inttypes.h>
#include <pthread.h>
#include <stdlib.h>
#include <string.h>

#include "exported_team.h"

typedef struct {
  tw_tensor_map encoded;
  int64_t words[2 * TW_MOST_MAP_AXES + 1];  // Those of the frame that it was encoded from.
  bool is_valid;
} cached_map;

typedef struct {
  void* function;
  int64_t most_blocks;
  cached_map* maps;
  uint32_t* report;  // In the host's memory: the number of a failure, or 0.
  void* report_on_gpu;
} loaded_kernel;

typedef struct {
  tw_device device;
  const tw_gpu* gpu;
  const tw_program* program;
  const void* image;
  _Atomic bool is_loaded;
  pthread_mutex_t mutex;  // Held while loading, and while the maps are in use.
  loaded_kernel kernels[];
} cuda_device;

// It is encoded anew only when what it describes has changed.
static tw_tensor_map* encoded_map(const cuda_device* self, tw_call* call, const tw_map* map,
                                  const int64_t* words, cached_map* cache) {
  enum { NO_INTERLEAVE = 0, FILL_WITH_ZEROS = 0 };
  enum { PROMOTE_TO_128_BYTES = 2 };  // More slows rows that start within a line.
  const int rank = (int)map->box.count;
  const size_t size = (2 * rank + 1) * sizeof *words;
  if (cache->is_valid && memcmp(cache->words, words, size) == 0) return &cache->encoded;

  const tw_libcuda* api = self->gpu->api;
  const int64_t address = words[0], bytes = words[1], *extents = &words[2];
  int64_t strides[TW_MOST_MAP_AXES] = {0};
  int box[TW_MOST_MAP_AXES] = {0};
  memcpy(strides, &words[2 + rank], (rank - 1) * sizeof *words);
  for (int axis = 0; axis < rank; ++axis)
    box[axis] = (int)self->program->pool.lists[map->box.first + axis];
  int lower[TW_MOST_MAP_AXES] = {0}, upper[TW_MOST_MAP_AXES] = {0};
  int steps[TW_MOST_MAP_AXES] = {1, 1, 1, 1, 1};
  for (int64_t axis = 0; 3 * axis < map->walks.count; ++axis) {
    const int64_t* walk = &self->program->pool.lists[map->walks.first + 3 * axis];
    lower[axis] = (int)walk[0], upper[axis] = (int)walk[1], steps[axis + 1] = (int)walk[2];
  }
  if (map->walks.count > 0) {
    TW_TRY(call, api, encode_im2col_map, &cache->encoded, map->type, rank, (void*)address, extents,
           strides, lower, upper, box[0], box[1], steps, NO_INTERLEAVE, map->swizzle,
           PROMOTE_TO_128_BYTES, FILL_WITH_ZEROS);
  } else {
    TW_TRY(call, api, encode_tensor_map, &cache->encoded, map->type, rank, (void*)address, extents,
           strides, box, steps, NO_INTERLEAVE, map->swizzle, PROMOTE_TO_128_BYTES, FILL_WITH_ZEROS);
  }
  // Drivers up to 13.1 set a bit that CUTLASS clears for tensors below 128 KiB.
  if (api->release_number <= 13010 && bytes < 128 << 10)
    cache->encoded.words[1] &= ~(UINT64_C(1) << 21);
  memcpy(cache->words, words, size);
  cache->is_valid = !call->status;
  return &cache->encoded;
}

static void launch_cooperative(const cuda_device* self, tw_call* call, const tw_kernel* kernel,
                               const loaded_kernel* loaded, int64_t grid, void** arguments) {
  if (grid > loaded->most_blocks) {
    tw_fail(call, TW_BAD_VALUE,
            "the %" PRId64 " blocks of %s wait for %s, but this GPU holds only %" PRId64
            " of them at once",
            grid, self->program->pool.texts[kernel->name],
            kernel->communicates ? "signals" : "each other", loaded->most_blocks);
  }
  TW_TRY(call, self->gpu->api, launch_together, loaded->function, grid, 1, 1, kernel->threads, 1, 1,
         kernel->shared_bytes, call->stream, arguments);
}

static void launch_ordinary(const cuda_device* self, tw_call* call, const tw_kernel* kernel,
                            const loaded_kernel* loaded, int64_t grid, void** arguments) {
  enum { PROGRAMMATIC_STREAM_SERIALIZATION = 6, IN_GRAPHS_SINCE = 12030 };
  const tw_libcuda* api = self->gpu->api;
  const bool lacks_counter = kernel->counter >= 0 && *(int64_t*)arguments[kernel->counter] == 0;
  const int64_t spare = lacks_counter ? grid / kernel->tiles_per_spare_block : 0;
  tw_launch_attribute dependent = {.id = PROGRAMMATIC_STREAM_SERIALIZATION, .value = {1}};
  const tw_launch_config config = {
      .grid = {tw_min(grid, loaded->most_blocks + spare), 1, 1},
      .block = {kernel->threads, 1, 1},
      .shared_bytes = kernel->shared_bytes,
      .stream = call->stream,
      .attributes = &dependent,
      .attribute_count = kernel->is_dependent_launch && api->release_number >= IN_GRAPHS_SINCE};
  TW_TRY(call, api, launch, &config, loaded->function, arguments, NULL);
}

static void launch_on_gpu(tw_device* device, tw_call* call, int64_t index, int64_t grid,
                          void** arguments) {
  cuda_device* self = (cuda_device*)device;
  const tw_kernel* kernel = &self->program->kernels[index];
  loaded_kernel* loaded = &self->kernels[index];
  tw_load_module(call, device);
  if (call->status) return;
  const bool was_pushed = tw_enter_context(call, self->gpu->api, self->gpu->context);
  // The driver has copied the maps by the time that the launch returns.
  if (loaded->maps) pthread_mutex_lock(&self->mutex);
  for (int64_t i = 0; i < kernel->maps.count; ++i) {
    const tw_map* map = &self->program->maps[kernel->maps.first + i];
    void** argument = &arguments[map->parameter];
    *argument = encoded_map(self, call, map, *argument, &loaded->maps[i]);
  }
  if (loaded->report) arguments[kernel->parameter_count] = &loaded->report_on_gpu;
  (kernel->is_cooperative ? launch_cooperative : launch_ordinary)(self, call, kernel, loaded, grid,
                                                                  arguments);
  if (loaded->maps) pthread_mutex_unlock(&self->mutex);
  tw_leave_context(self->gpu->api, was_pushed);
}

static void* allocate_on_gpu(tw_device* device, tw_call* call, int64_t bytes) {
  return tw_gpu_allocate(call, ((cuda_device*)device)->gpu, bytes);
}

static void release_on_gpu(tw_device* device, tw_call* call, void* memory) {
  tw_gpu_release(((cuda_device*)device)->gpu, call->stream, memory);
}

static void* counters_on_gpu(tw_device* device, tw_call* call, int64_t count) {
  return tw_gpu_counters(call, ((cuda_device*)device)->gpu, count);
}

// How many blocks the GPU holds at once: a whole number of clusters, and at least one.
static int64_t count_resident(tw_call* call, const tw_gpu* gpu, const tw_kernel* kernel,
                              void* function) {
  enum { CLUSTER_SIZE = 4 };
  int count = 0;
  if (kernel->cluster == 1) {
    TW_TRY(call, gpu->api, resident_blocks, &count, function, kernel->threads,
           kernel->shared_bytes);
    return tw_max(count, 1) * gpu->multiprocessors;
  }
  tw_launch_attribute size = {.id = CLUSTER_SIZE, .value = {kernel->cluster, 1, 1}};
  const tw_launch_config config = {.grid = {kernel->cluster * gpu->multiprocessors, 1, 1},
                                   .block = {kernel->threads, 1, 1},
                                   .shared_bytes = kernel->shared_bytes,
                                   .attributes = &size,
                                   .attribute_count = 1};
  TW_TRY(call, gpu->api, resident_clusters, &count, function, &config);
  return tw_max(count, 1) * kernel->cluster;
}

static void load_kernel(cuda_device* self, tw_call* call, void* module, int64_t index) {
  enum { MAX_DYNAMIC_SHARED_BYTES = 8 };
  const tw_gpu* gpu = self->gpu;
  const tw_kernel* kernel = &self->program->kernels[index];
  loaded_kernel* loaded = &self->kernels[index];
  TW_TRY(call, gpu->api, find_function, &loaded->function, module,
         self->program->pool.texts[kernel->name]);
  TW_TRY(call, gpu->api, set_function_attribute, loaded->function, MAX_DYNAMIC_SHARED_BYTES,
         kernel->shared_bytes);
  loaded->most_blocks = kernel->is_persistent || kernel->is_cooperative
                            ? count_resident(call, gpu, kernel, loaded->function)
                            : INT32_MAX;
  if (kernel->maps.count > 0 && !loaded->maps)
    loaded->maps = tw_zeroed(call, kernel->maps.count * sizeof(cached_map), _Alignof(cached_map));
  if (kernel->failures.count > 0) {
    loaded->report = tw_mapped_word(call, gpu);
    TW_TRY(call, gpu->api, device_address, &loaded->report_on_gpu, loaded->report, 0);
  }
}

static bool uses_library(const tw_program* program) {
  for (int64_t i = 0; i < program->kernel_count; ++i) {
    if (program->kernels[i].uses_library) return true;
  }
  return false;
}

static void load_image(cuda_device* self, tw_call* call) {
  const tw_libcuda* api = self->gpu->api;
  const bool was_pushed = tw_enter_context(call, api, self->gpu->context);
  const int mode = tw_relax_capture(api);
  void* module = NULL;
  TW_TRY(call, api, load_module, &module, self->image);
  if (!call->status && uses_library(self->program))
    tw_heed_team(call, call->team->adopt(call->team->self, module));
  for (int64_t i = 0; i < self->program->kernel_count && !call->status; ++i)
    load_kernel(self, call, module, i);
  tw_restore_capture(api, mode);
  tw_leave_context(api, was_pushed);
  self->is_loaded = !call->status;
}

void tw_load_module(tw_call* call, tw_device* device) {
  cuda_device* self = (cuda_device*)device;
  if (self->is_loaded) return;
  pthread_mutex_lock(&self->mutex);
  if (!self->is_loaded) load_image(self, call);
  pthread_mutex_unlock(&self->mutex);
}

tw_device* tw_on_gpu(tw_call* call, const tw_gpu* gpu, const tw_program* program,
                     const void* image) {
  cuda_device* self = tw_zeroed(call, sizeof *self + program->kernel_count * sizeof(loaded_kernel),
                                _Alignof(cuda_device));
  if (!self) return NULL;
  self->device = (tw_device){allocate_on_gpu, release_on_gpu, counters_on_gpu, launch_on_gpu};
  self->gpu = gpu;
  self->program = program;
  self->image = image;
  pthread_mutex_init(&self->mutex, NULL);
  return &self->device;
}

void tw_free_gpu_device(tw_device* device) {
  cuda_device* self = (cuda_device*)device;
  for (int64_t i = 0; i < self->program->kernel_count; ++i) free(self->kernels[i].maps);
  pthread_mutex_destroy(&self->mutex);
  free(self);
}

const char* tw_take_report(tw_device* device) {
  const cuda_device* self = (cuda_device*)device;
  const tw_pool* pool = &self->program->pool;
  if (!self->is_loaded) return NULL;
  for (int64_t i = 0; i < self->program->kernel_count; ++i) {
    uint32_t* word = self->kernels[i].report;
    if (!word || __atomic_load_n(word, __ATOMIC_RELAXED) == 0) continue;
    const uint32_t number = __atomic_exchange_n(word, 0, __ATOMIC_SEQ_CST);
    if (number != 0)
      return pool->texts[pool->lists[self->program->kernels[i].failures.first + number - 1]];
  }
  return NULL;
}
