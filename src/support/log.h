#pragma once

#include <string>
#include <vector>

#include "support/text.h"

/// Each thread gathers its own log, and the front end collects it afterwards. So the compiler never
/// calls into an interpreter while it holds a lock.
namespace tw {

/// On the scale of Python's logging. What the user must see is an error or a remark instead.
enum class Level : int { Debug = 10, Info = 20 };

struct LogEntry {
  Level level;
  std::string text;
};

inline thread_local std::vector<LogEntry> thread_log;

template <class... Parts>
void log(Level level, const Parts&... parts) {
  thread_log.push_back({level, cat(parts...)});
}

}  // namespace tw
