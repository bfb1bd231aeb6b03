// Launches on the CPU, for an exported library: each block is a task on a lasting pool of threads.
#pragma once

#include <dlfcn.h>
#include <pthread.h>
#include <sched.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

#include "call.h"
#include "cpus.h"

typedef const char* tw_block(void* const* arguments, int32_t block, char* shared,
                             const void* failure);

typedef struct {
  tw_block* block;
  void* const* arguments;
  const tilewright_team* team;
  int64_t shared_bytes, count, chunk;
  bool has_many_threads;
  _Atomic int64_t next, starved;  // The latter counts the threads that got no memory.
  const char* _Atomic failure;
} tw_job;

typedef struct {
  pthread_mutex_t turn;  // Callers take turns.
  pthread_mutex_t lock;  // Guards `job`, and a helper's joining it.
  pthread_cond_t offered;
  tw_job* job;
  int threads;
  _Atomic uint64_t offers;
  _Atomic int helpers;
} tw_pool_state;

#define TW_EMPTY_POOL \
  { PTHREAD_MUTEX_INITIALIZER, PTHREAD_MUTEX_INITIALIZER, PTHREAD_COND_INITIALIZER }

static tw_pool_state tw_pool = TW_EMPTY_POOL;
static pthread_key_t tw_tiles_key;

static void tw_forget_pool(void) { tw_pool = (tw_pool_state)TW_EMPTY_POOL; }

static void tw_set_up_threads(void) {
  // The threads outlive any `dlclose`, even of a library into which this was linked statically.
  Dl_info self;
  if (dladdr(&tw_pool, &self)) dlopen(self.dli_fname, RTLD_LAZY | RTLD_NOLOAD | RTLD_NODELETE);
  tw_find_cpus();
  pthread_key_create(&tw_tiles_key, free);
  pthread_atfork(NULL, NULL, tw_forget_pool);
}

// The calling thread's stand-in for shared memory, or null. It lasts, and lies on huge pages if the
// system will give them.
static char* tw_tiles(int64_t bytes, bool is_one_of_many) {
  enum { HUGE_PAGE = 2 << 20 };
  static __thread int64_t capacity;
  char* memory = pthread_getspecific(tw_tiles_key);
  if (memory && bytes <= capacity) return memory;
  free(memory);
  capacity = (bytes / HUGE_PAGE + 1) * HUGE_PAGE;
  memory = aligned_alloc(HUGE_PAGE, capacity);
#ifdef MADV_HUGEPAGE
  if (memory && !is_one_of_many) madvise(memory, capacity, MADV_HUGEPAGE);
#endif
  pthread_setspecific(tw_tiles_key, memory);
  return memory;
}

// The first is the cause: other blocks then give up their waits.
static void tw_note_failure(tw_job* job, const char* failure) {
  const char* none = NULL;
  atomic_compare_exchange_strong(&job->failure, &none, failure);
  if (job->team) job->team->abandon(job->team->self);
}

// A thread that gets no memory leaves the blocks to the others.
static void tw_work(tw_job* job) {
  char* shared = tw_tiles(job->shared_bytes, job->has_many_threads);
  if (!shared) ++job->starved;
  while (shared) {
    const int64_t first = atomic_fetch_add(&job->next, job->chunk);
    if (first >= job->count) return;
    for (int64_t block = first; block < tw_min(first + job->chunk, job->count); ++block) {
      const char* failure = job->block(job->arguments, (int32_t)block, shared, &job->failure);
      if (failure) tw_note_failure(job, failure);
    }
  }
}

static int64_t tw_microseconds(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec * 1000000 + now.tv_nsec / 1000;
}

// Waking a thread costs more than a small kernel, so it watches for a while before it sleeps.
static void* tw_serve(void* unused) {
  for (uint64_t seen = 0;;) {
    const int64_t deadline = tw_microseconds() + 500;
    while (tw_pool.offers == seen && tw_microseconds() < deadline) sched_yield();
    pthread_mutex_lock(&tw_pool.lock);
    while (tw_pool.offers == seen) pthread_cond_wait(&tw_pool.offered, &tw_pool.lock);
    seen = tw_pool.offers;
    tw_job* job = tw_pool.job;
    if (job) ++tw_pool.helpers;
    pthread_mutex_unlock(&tw_pool.lock);
    if (!job) continue;
    tw_work(job);
    --tw_pool.helpers;
  }
  return unused;
}

static void* tw_work_alone(void* job) {
  tw_work(job);
  return NULL;
}

static void tw_start_pool(void) {
  pthread_t helper;
  for (tw_pool.threads = 1; tw_pool.threads < tw_cpus.threads; ++tw_pool.threads) {
    if (!tw_start_thread(&helper, tw_serve, NULL)) return;
    pthread_detach(helper);
  }
}

static void tw_share(tw_job* job) {
  pthread_mutex_lock(&tw_pool.turn);
  if (tw_pool.threads == 0) tw_start_pool();
  job->chunk = tw_max(1, job->count / 64 / tw_pool.threads);
  pthread_mutex_lock(&tw_pool.lock);
  tw_pool.job = job;
  ++tw_pool.offers;
  pthread_mutex_unlock(&tw_pool.lock);
  pthread_cond_broadcast(&tw_pool.offered);
  tw_work(job);
  // Threads that have not joined by now are not waited for.
  pthread_mutex_lock(&tw_pool.lock);
  tw_pool.job = NULL;
  pthread_mutex_unlock(&tw_pool.lock);
  while (tw_pool.helpers > 0) sched_yield();
  pthread_mutex_unlock(&tw_pool.turn);
}

// Blocks that wait get a thread each.
static void tw_work_together(tw_job* job) {
  enum { MOST_THREADS = 1024 };
  pthread_t helpers[MOST_THREADS];
  int started = 0;
  if (job->count > MOST_THREADS) tw_note_failure(job, "more than 1024 blocks wait for signals");
  while (!job->failure && started + 1 < job->count) {
    if (tw_start_thread(&helpers[started], tw_work_alone, job)) {
      ++started;
    } else {
      tw_note_failure(job, "there are no threads for the blocks that wait for signals");
    }
  }
  job->failure ? (void)(job->next = job->count) : tw_work(job);
  while (started > 0) pthread_join(helpers[--started], NULL);
}

// Blocks that poll memory may be waiting for later ones. So whenever none has begun for a while,
// more threads join in, up to more blocks than any GPU holds.
static void tw_work_patiently(tw_job* job) {
  enum { MOST_THREADS = 8192, PATIENCE = 10000 };
  const int64_t most = tw_min(job->count, MOST_THREADS);
  pthread_t* helpers = malloc(most * sizeof *helpers);
  int64_t started = 0, wanted = tw_cpus.threads, seen = 0, since = 0;
  job->has_many_threads = true;
  while (helpers && job->next < job->count) {
    while (started < tw_min(wanted, most) && tw_start_thread(&helpers[started], tw_work_alone, job))
      ++started;
    if (started == 0) break;
    usleep(50);
    const int64_t next = job->next, now = tw_microseconds();
    if (since == 0 || next != seen) {
      seen = next, since = now;
    } else if (now - since > PATIENCE) {
      if (next == 0 && job->starved == started) break;
      wanted = 4 * started, since = now;
    }
  }
  while (started > 0) pthread_join(helpers[--started], NULL);
  free(helpers);
}

// Whether the blocks of a launch may wait for each other, by polling memory or for signals.
typedef enum { TW_APART, TW_POLLING, TW_WAITING } tw_blocks;

static void tw_cpu_launch(tw_call* call, tw_block* block, int64_t shared_bytes, tw_blocks blocks,
                          int64_t grid, void* const* arguments) {
  static pthread_once_t once = PTHREAD_ONCE_INIT;
  pthread_once(&once, tw_set_up_threads);
  tw_job job = {block, arguments, call->team, shared_bytes, grid, 1};
  void (*const ways[])(tw_job*) = {tw_share, tw_work_patiently, tw_work_together};
  (grid == 1 ? tw_work : ways[blocks])(&job);
  if (job.next < grid)
    tw_fail(call, TILEWRIGHT_OUT_OF_MEMORY, "no memory for %" PRId64 " bytes of tiles",
            shared_bytes);
  if (job.failure) tw_fail(call, TILEWRIGHT_KERNEL_FAULT, "%s", job.failure);
}

static tw_memory tw_cpu_allocate(tw_call* call, int64_t bytes) {
  void* data = NULL;
  if (bytes > 0 && posix_memalign(&data, 256, bytes) != 0)
    tw_fail(call, TILEWRIGHT_OUT_OF_MEMORY, "no memory for %" PRId64 " bytes of scratch", bytes);
  return (tw_memory){data, bytes};
}

static void tw_cpu_release(tw_call* call, tw_memory memory) { free(memory.data); }
