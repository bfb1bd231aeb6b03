#pragma once

#include <cstdint>
#include <functional>

namespace tw {

/// Calls `task(first, last)` on ranges that together cover [0, count), on the caller's thread and
/// on those of a pool, and returns when all are done. The first exception is passed on.
///
/// The pool starts at the first call, with a thread for each CPU that the process may use or as
/// many as the settings say, and lasts. Its threads keep off the CPU of the caller that wakes them.
/// A forked child starts its own. Callers take turns.
void run_in_parallel(int64_t count, const std::function<void(int64_t first, int64_t last)>& task);

}  // namespace tw
