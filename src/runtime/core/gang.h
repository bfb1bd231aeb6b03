// A gang of lasting threads, for a loop whose iterations may wait for each other.
#pragma once

#include "thread_pool.h"

// Calls `task` on each number below `count`, in order: `width` run at once, and more whenever none
// has ended for a while. Callers take turns, and a forked child starts its own threads.
//
// Returns false, having done nothing, if the system refuses the first `width` threads.
TW_API bool tw_run_together(int64_t count, int64_t width, tw_task* task, void* context);
