#include "gang.h"

#include <time.h>

#include "cpus.h"

// More blocks than any GPU holds.
enum { LARGEST_GANG = 8192 };

typedef struct {
  pthread_mutex_t in_use;
  pthread_mutex_t mutex;  // Guards all that follows.
  pthread_cond_t offered, all_ended;
  tw_cpus cpus;
  tw_task* task;
  void* context;
  int64_t threads, count, width, begun, ended;
} gang_state;

#define EMPTY_GANG                                                             \
  {                                                                            \
    .in_use = PTHREAD_MUTEX_INITIALIZER, .mutex = PTHREAD_MUTEX_INITIALIZER,   \
    .offered = PTHREAD_COND_INITIALIZER, .all_ended = PTHREAD_COND_INITIALIZER \
  }

static gang_state gang = EMPTY_GANG;

static void forget_gang(void) { gang = (gang_state)EMPTY_GANG; }

__attribute__((constructor)) static void guard_gang_from_forks(void) {
  pthread_atfork(NULL, NULL, forget_gang);
}

static bool gang_is_full(void) { return gang.begun - gang.ended >= gang.width; }

static void work_in_gang(void) {
  while (gang.begun < gang.count && !gang_is_full()) {
    const int64_t number = gang.begun++;
    pthread_mutex_unlock(&gang.mutex);
    const bool goes_on = gang.task(gang.context, number, number + 1);
    pthread_mutex_lock(&gang.mutex);
    if (!goes_on && gang.width < gang.count) gang.count = gang.begun;
    if (++gang.ended == gang.count) pthread_cond_signal(&gang.all_ended);
  }
}

static void* serve_gang(void* unused) {
  for (pthread_mutex_lock(&gang.mutex);; pthread_cond_wait(&gang.offered, &gang.mutex))
    work_in_gang();
  return unused;
}

static bool hire(int64_t wanted) {
  if (gang.threads == 0) gang.cpus = tw_usable_cpus();
  for (pthread_t thread; gang.threads < wanted; ++gang.threads) {
    if (!tw_start_thread(&thread, serve_gang, &gang.cpus)) return false;
  }
  return true;
}

static void offer_work(int64_t threads) {
  if (threads >= gang.threads) {
    pthread_cond_broadcast(&gang.offered);
  } else {
    while (threads-- > 0) pthread_cond_signal(&gang.offered);
  }
}

static void wait_a_while(void) {
  enum { PATIENCE = 10000000, SECOND = 1000000000 };
  struct timespec deadline;
  clock_gettime(CLOCK_REALTIME, &deadline);
  deadline.tv_sec += (deadline.tv_nsec + PATIENCE) / SECOND;
  deadline.tv_nsec = (deadline.tv_nsec + PATIENCE) % SECOND;
  while (gang.ended < gang.count &&
         pthread_cond_timedwait(&gang.all_ended, &gang.mutex, &deadline) == 0)
    continue;
}

static void watch_gang(void) {
  for (int64_t seen = 0; gang.ended < gang.count; seen = gang.ended) {
    wait_a_while();
    if (gang.ended > seen || !gang_is_full()) continue;
    const int64_t wider = tw_min(4 * gang.width, tw_min(gang.count, LARGEST_GANG));
    hire(wider);  // The threads that do start may be enough.
    offer_work(wider - gang.width);
    gang.width = wider;
  }
}

bool tw_run_together(int64_t count, int64_t width, tw_task* task, void* context) {
  if (count == 1) task(context, 0, 1);
  if (count <= 1) return true;
  pthread_mutex_lock(&gang.in_use);
  pthread_mutex_lock(&gang.mutex);
  // Where all must run at once, the caller is one of them. Otherwise it watches.
  const bool takes_part = width >= count;
  const int64_t helpers = takes_part ? count - 1 : width;
  const bool is_staffed = hire(helpers);
  if (is_staffed) {
    gang.task = task;
    gang.context = context;
    gang.count = count;
    gang.width = width;
    gang.begun = gang.ended = 0;
    offer_work(helpers);
    takes_part ? work_in_gang() : watch_gang();
    while (gang.ended < gang.count) pthread_cond_wait(&gang.all_ended, &gang.mutex);
  }
  pthread_mutex_unlock(&gang.mutex);
  pthread_mutex_unlock(&gang.in_use);
  return is_staffed;
}
