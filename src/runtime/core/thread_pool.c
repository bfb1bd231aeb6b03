#include "thread_pool.h"

#include <sched.h>
#include <stdatomic.h>
#include <stdlib.h>
#include <time.h>

#include "cpus.h"

enum { LARGEST_POOL = 4096 };

// Lets threads wait for a condition on atomic variables.
typedef struct {
  pthread_mutex_t mutex;
  pthread_cond_t woken;
  _Atomic int sleepers;
} pool_event;

typedef struct {
  tw_task* task;
  void* context;
  int64_t count, chunk;
  _Atomic int64_t next;
} pool_job;

typedef struct {
  pthread_mutex_t in_use;
  _Atomic int threads;  // With the caller's; 0 until it starts.
  tw_cpus cpus;
  int avoided;
  pool_event work_offered, helper_left;
  pool_job* _Atomic job;
  _Atomic uint64_t offers;
  _Alignas(64) _Atomic int helpers;
} pool_state;

#define EMPTY_EVENT \
  { .mutex = PTHREAD_MUTEX_INITIALIZER, .woken = PTHREAD_COND_INITIALIZER }
#define EMPTY_POOL \
  { .in_use = PTHREAD_MUTEX_INITIALIZER, .work_offered = EMPTY_EVENT, .helper_left = EMPTY_EVENT }

static pool_state the_pool = EMPTY_POOL;
static pthread_t pool_threads[LARGEST_POOL];

static void forget_pool(void) { the_pool = (pool_state)EMPTY_POOL; }

__attribute__((constructor)) static void guard_pool_from_forks(void) {
  pthread_atfork(NULL, NULL, forget_pool);
}

static int64_t microseconds(void) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec * 1000000 + now.tv_nsec / 1000;
}

// Waking a thread costs more than a small kernel, so a wait begins by watching, for as long as a
// program may take between two kernels.
static void wait_until(pool_event* event, bool (*is_ready)(uint64_t), uint64_t argument) {
  for (const int64_t deadline = microseconds() + 500; microseconds() < deadline; sched_yield()) {
    for (int look = 0; look < 256; ++look) {
      if (is_ready(argument)) return;
    }
  }
  pthread_mutex_lock(&event->mutex);
  ++event->sleepers;
  while (!is_ready(argument)) pthread_cond_wait(&event->woken, &event->mutex);
  --event->sleepers;
  pthread_mutex_unlock(&event->mutex);
}

// To be called after the condition has changed. Whoever held the mutex is asleep once it is free.
static void announce(pool_event* event) {
  if (event->sleepers == 0) return;
  pthread_mutex_lock(&event->mutex);
  pthread_mutex_unlock(&event->mutex);
  pthread_cond_broadcast(&event->woken);
}

static bool has_offer_after(uint64_t seen) { return the_pool.offers != seen; }
static bool has_helpers(uint64_t count) { return the_pool.helpers == (int)count; }

static void work_on(pool_job* job) {
  for (;;) {
    const int64_t first = atomic_fetch_add(&job->next, job->chunk);
    if (first >= job->count) return;
    if (!job->task(job->context, first, tw_min(first + job->chunk, job->count))) return;
  }
}

// A helper counts itself in before it looks for the job, which therefore outlives the look.
static void* serve_pool(void* unused) {
  for (uint64_t seen = 0;;) {
    wait_until(&the_pool.work_offered, has_offer_after, seen);
    seen = the_pool.offers;
    ++the_pool.helpers;
    pool_job* job = the_pool.job;
    if (job) work_on(job);
    if (--the_pool.helpers == 0) announce(&the_pool.helper_left);
  }
  return unused;
}

// If the system refuses a thread, those that did start will do.
static void start_pool(void) {
  const char* setting = getenv("TILEWRIGHT_NUM_THREADS");
  const int wanted = setting && atoi(setting) > 0 ? atoi(setting) : tw_cpu_share();
  the_pool.cpus = tw_usable_cpus();
  the_pool.avoided = -1;
  int threads = 1;
  while (threads < tw_min(wanted, LARGEST_POOL) &&
         tw_start_thread(&pool_threads[threads], serve_pool, &the_pool.cpus))
    ++threads;
  the_pool.threads = threads;
}

int tw_pool_size(void) {
  if (the_pool.threads == 0) {
    pthread_mutex_lock(&the_pool.in_use);
    if (the_pool.threads == 0) start_pool();
    pthread_mutex_unlock(&the_pool.in_use);
  }
  return the_pool.threads;
}

// In a virtual machine, Linux tends to wake a thread on its waker's CPU although others are idle,
// and takes milliseconds to move it.
static void keep_helpers_off(int cpu) {
  if (cpu < 0 || cpu == the_pool.avoided || the_pool.cpus.count < the_pool.threads) return;
  for (int i = 1; i < the_pool.threads; ++i) tw_confine(pool_threads[i], &the_pool.cpus, cpu);
  the_pool.avoided = cpu;
}

void tw_run_in_parallel(int64_t count, tw_task* task, void* context) {
  if (count == 1) task(context, 0, 1);
  if (count <= 1) return;
  pool_job job = {task, context, count, tw_max(1, count / 64 / tw_pool_size()), 0};
  pthread_mutex_lock(&the_pool.in_use);
  if (the_pool.work_offered.sleepers != 0) keep_helpers_off(tw_current_cpu());
  the_pool.job = &job;
  ++the_pool.offers;
  announce(&the_pool.work_offered);
  work_on(&job);
  // Threads that have not joined by now are not waited for.
  the_pool.job = NULL;
  wait_until(&the_pool.helper_left, has_helpers, 0);
  pthread_mutex_unlock(&the_pool.in_use);
}
