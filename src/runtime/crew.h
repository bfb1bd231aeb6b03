#pragma once

#include <cstdint>
#include <functional>

#include "ir/stmt.h"

namespace tw {

/// The most blocks that may wait for signals, and the most that a crew runs at once. The latter is
/// more than any GPU holds.
inline constexpr int64_t kMostWaiting = 1024, kLargestCrew = 8192;

/// Whether a loop in it may be waiting, by atomic operations, for another block.
bool polls_memory(const Launch& launch);

/// Calls `task` on each number below `count`, in order, so that they may wait for each other:
/// `width` run at once, and more whenever none has ended for a while. The threads last, and callers
/// take turns. A forked child starts its own. The first exception is passed on.
void run_together(int64_t count, int64_t width, const std::function<void(int64_t)>& task);

}  // namespace tw
