#pragma once

#include <cstdint>
#include <functional>

namespace tw {

inline constexpr int64_t kLargestCrew = 1024;

/// Calls `task` on each number below `count`, each on a thread of its own, so that they may wait
/// for each other. The threads last, and callers take turns. The task must not throw.
void run_together(int64_t count, const std::function<void(int64_t)>& task);

}  // namespace tw
