#pragma once

#include <algorithm>
#include <cstdint>
#include <limits>
#include <vector>

namespace tw::sim {

using Time = uint32_t;
inline constexpr Time kNever = std::numeric_limits<Time>::max();

/// For each agent of a cluster, the time up to which its actions are known to have happened.
class Times {
 public:
  Time operator[](size_t agent) const { return agent < times_.size() ? times_[agent] : 0; }
  bool operator==(const Times&) const = default;

  void raise(size_t agent, Time time) {
    if (agent >= times_.size()) times_.resize(agent + 1);
    times_[agent] = std::max(times_[agent], time);
  }

  void join(const Times& other) {
    if (other.times_.size() > times_.size()) times_.resize(other.times_.size());
    std::transform(other.times_.begin(), other.times_.end(), times_.begin(), times_.begin(),
                   [](Time a, Time b) { return std::max(a, b); });
  }

 private:
  std::vector<Time> times_;
};

}  // namespace tw::sim
