// Lasting threads that share a loop whose iterations do not wait for each other.
#pragma once

#include "call.h"

// Does the iterations from `first` up to `last`. It returns false to be given no more.
typedef bool tw_task(void* context, int64_t first, int64_t last);

// What TILEWRIGHT_NUM_THREADS or else the process's share of the CPUs was when the pool started.
TW_API int tw_pool_size(void);

// Calls `task` on ranges that together cover [0, count), on the caller's thread and on those of the
// pool, and returns when all are done.
//
// The pool starts at the first call. Its threads keep off the CPU of the caller that wakes them. A
// forked child starts its own. Callers take turns.
TW_API void tw_run_in_parallel(int64_t count, tw_task* task, void* context);
