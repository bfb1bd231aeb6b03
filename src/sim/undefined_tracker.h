#pragma once

#include <map>
#include <string>
#include <vector>

#include "sim/marks.h"
#include "sim/simulate.h"

namespace tw::sim {

/// What the launches of one call know about undefined values: which global memory is still
/// unwritten, where each such value arose, and which of them have mattered.
class UndefinedTracker {
 public:
  /// Global memory that starts out unwritten.
  struct Fresh {
    MemoryMarks marks;
    bool is_scratch;  ///< Otherwise it is an output, and the caller will see it.
  };

  /// What an Origin stands for.
  struct Cause {
    SourceLoc loc;
    std::string what;
    std::string_view remedy;
    Buffer moved{};  ///< The fragment's storage that was read, if the read only moved its bits.
  };

  void add_output(const Memory& memory) { add(memory, false); }
  void add_scratch(const Memory& memory) { add(memory, true); }
  void remove(const void* data) { fresh_.erase(data); }
  void remove_all() { fresh_.clear(); }

  /// Null unless such memory starts at `data`.
  Fresh* find(const void* data) {
    const auto found = fresh_.find(data);
    return found != fresh_.end() ? &found->second : nullptr;
  }

  Origin add(Cause cause) {
    causes_.push_back(std::move(cause));
    return static_cast<Origin>(causes_.size());
  }
  const Cause& operator[](Origin origin) const { return causes_[origin - 1]; }

  /// A line is warned of once.
  bool has_warned_of(Origin origin) const {
    const SourceLoc& loc = (*this)[origin].loc;
    return std::ranges::any_of(warnings_, [&](const Warning& w) {
      return w.loc.line() == loc.line() && w.loc.file() == loc.file();
    });
  }
  const Warning& warn(Origin origin, const std::string& effect) {
    const Cause& cause = (*this)[origin];
    warnings_.push_back(
        {cause.loc, cat(cause.what, ", and the value ", effect, "; ", cause.remedy)});
    return warnings_.back();
  }
  const std::vector<Warning>& warnings() const { return warnings_; }

 private:
  void add(const Memory& memory, bool is_scratch) {
    if (memory.bytes == 0) return;
    fresh_.insert_or_assign(memory.data, Fresh{MemoryMarks(memory.bytes), is_scratch});
  }

  std::map<const void*, Fresh> fresh_;
  std::vector<Cause> causes_;
  std::vector<Warning> warnings_;
};

}  // namespace tw::sim
