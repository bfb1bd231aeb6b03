#include "support/error.h"

#include <mutex>
#include <set>

namespace tw {

SourceLoc::SourceLoc(std::string_view file, int line) : line_(line) {
  static std::mutex mutex;
  static std::set<std::string, std::less<>> files;
  const std::lock_guard lock(mutex);
  auto found = files.find(file);
  file_ = &*(found != files.end() ? found : files.emplace(file).first);
}

std::string to_string(const SourceLoc& loc) { return cat(loc.file(), ':', loc.line()); }

}  // namespace tw
