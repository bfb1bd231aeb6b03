// The CPUs that the process was given, and threads that may use them all.
#pragma once

#include <pthread.h>

#include "call.h"

// None are known where threads cannot be placed, as on macOS.
typedef struct {
  int count;
  uint64_t mask[16];
} tw_cpus;

// Even if OpenMP has since bound this thread to one of them.
TW_API tw_cpus tw_usable_cpus(void);

// The time that the process's control groups allow it, in CPUs and rounded up; 0 if there is no
// limit. `root` stands before the paths of /proc and /sys.
TW_API int tw_cpu_quota(const char* root);

// How many threads can be busy at once: the lesser of those two.
TW_API int tw_cpu_share(void);

// Negative if the system does not say.
TW_API int tw_current_cpu(void);

// Keeps a thread on these CPUs, but for `avoided` if that is not negative.
TW_API void tw_confine(pthread_t thread, const tw_cpus* cpus, int avoided);

// Starts a thread that never ends. It would otherwise be confined as the caller is.
TW_API bool tw_start_thread(pthread_t* thread, void* (*serve)(void*), const tw_cpus* cpus);
