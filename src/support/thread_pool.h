#pragma once

#include <cstdint>
#include <functional>

namespace tw {

/// As many threads as the settings say, or else as the process has CPUs and time on them.
int wanted_threads();

/// What that was when the pool started.
int pool_size();

/// Calls `task(first, last)` on ranges that together cover [0, count), on the caller's thread and
/// on those of a pool, and returns when all are done. The first exception is passed on.
///
/// The pool starts at the first call, and lasts. Its threads keep off the CPU of the caller that
/// wakes them. A forked child starts its own. Callers take turns.
void run_in_parallel(int64_t count, const std::function<void(int64_t first, int64_t last)>& task);

}  // namespace tw
