#include "cpu_device.h"

#include <inttypes.h>
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>

#include "exported_team.h"
#include "gang.h"

void* tw_host_allocate(tw_device* self, tw_call* call, int64_t bytes) {
  (void)self;
  void* memory = NULL;
  if (posix_memalign(&memory, TW_SCRATCH_ALIGNMENT, bytes) == 0) return memory;
  tw_fail(call, TW_NO_HOST_MEMORY, "no memory for %" PRId64 " bytes of scratch", bytes);
  return NULL;
}

void tw_host_release(tw_device* self, tw_call* call, void* memory) {
  (void)self, (void)call;
  free(memory);
}

void* tw_host_counters(tw_device* self, tw_call* call, int64_t count) {
  (void)self, (void)call;
  static __thread int32_t counters[TW_MOST_COUNTERS];
  return memset(counters, 0, count * sizeof *counters);  // A launch may have stopped at a fault.
}

static pthread_key_t tiles_key;
static void make_tiles_key(void) { pthread_key_create(&tiles_key, free); }

// The calling thread's stand-in for shared memory, or null. It lasts, and lies on huge pages if the
// system will give them, since packed tiles are read over and over. A gang has too many threads for
// that.
static char* tiles_of_thread(int64_t bytes, bool is_one_of_many) {
  enum { HUGE_PAGE = 2 << 20 };
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  static __thread char* memory;
  static __thread int64_t capacity;
  if (bytes <= capacity) return memory;
  const int64_t size = tw_round_up(bytes, HUGE_PAGE);
  char* larger = aligned_alloc(HUGE_PAGE, size);
  if (!larger) return NULL;
#ifdef MADV_HUGEPAGE
  if (!is_one_of_many) madvise(larger, size, MADV_HUGEPAGE);
#endif
  pthread_once(&once, make_tiles_key);
  pthread_setspecific(tiles_key, larger);
  free(memory);
  capacity = size;
  return memory = larger;
}

typedef struct {
  const tw_kernel* kernel;
  tw_block* block;
  void* const* arguments;
  tw_guard* guard;
  const tilewright_team* team;  // If the kernel communicates.
  const char* _Atomic failure;
  _Atomic bool is_stopped;
} cpu_launch;

typedef struct {
  cpu_launch* launch;
  char* tiles;
  int64_t first, last;
} block_range;

static const char no_tiles[] = "there is no memory for a block's tiles";

// The first is the cause: other blocks then give up their waits.
static void note_failure(cpu_launch* launch, const char* failure) {
  const char* none = NULL;
  atomic_compare_exchange_strong(&launch->failure, &none, failure);
  if (launch->team) launch->team->abandon(launch->team->self);
}

static void run_blocks(void* context) {
  const block_range* range = context;
  cpu_launch* launch = range->launch;
  for (int64_t block = range->first; block < range->last; ++block) {
    const char* failure =
        launch->block(launch->arguments, (int32_t)block, range->tiles, (void*)&launch->failure);
    if (failure) note_failure(launch, failure);
  }
}

static bool block_task(void* context, int64_t first, int64_t last) {
  cpu_launch* launch = context;
  const tw_kernel* kernel = launch->kernel;
  block_range range = {launch, tiles_of_thread(kernel->shared_bytes, kernel->polls), first, last};
  if (!range.tiles && kernel->shared_bytes > 0) {
    note_failure(launch, no_tiles);
    return false;
  }
  if (!launch->guard) {
    run_blocks(&range);
  } else if (!launch->guard(run_blocks, &range)) {
    launch->is_stopped = true;
    return false;
  }
  return true;
}

static void launch_on_cpu(tw_device* self, tw_call* call, int64_t index, int64_t grid,
                          void** arguments) {
  enum { MOST_WAITING = 1024 };
  const tw_cpu_device* cpu = (tw_cpu_device*)self;
  const tw_kernel* kernel = &cpu->program->kernels[index];
  const char* name = cpu->program->pool.texts[kernel->name];
  if (kernel->is_cooperative && grid > MOST_WAITING) {
    return tw_fail(call, TW_BAD_VALUE,
                   "the %" PRId64
                   " blocks of %s wait for signals, so each needs a thread, and the limit is %d",
                   grid, name, MOST_WAITING);
  }
  cpu_launch launch = {.kernel = kernel,
                       .block = cpu->blocks[index],
                       .arguments = arguments,
                       .guard = cpu->guard,
                       .team = kernel->communicates ? call->team : NULL};
  if (!kernel->is_cooperative && !kernel->polls) {
    tw_run_in_parallel(grid, block_task, &launch);
  } else if (!tw_run_together(grid, kernel->is_cooperative ? grid : tw_pool_size(), block_task,
                              &launch)) {
    tw_fail(call, TW_DEVICE_ERROR, "the system has no threads for the blocks of %s", name);
  }
  const char* failure = launch.failure;
  if (launch.is_stopped) tw_fail(call, TW_STOPPED, "%s was stopped", name);
  if (failure)
    tw_fail(call, failure == no_tiles ? TW_NO_HOST_MEMORY : TW_KERNEL_FAULT, "%s", failure);
}

tw_cpu_device tw_on_cpu(const tw_program* program, tw_block* const* blocks) {
  const tw_device device = {tw_host_allocate, tw_host_release, tw_host_counters, launch_on_cpu};
  return (tw_cpu_device){device, program, blocks, NULL};
}
