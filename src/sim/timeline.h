#pragma once

#include <algorithm>
#include <limits>
#include <memory>
#include <vector>

#include "sim/lanes.h"

/// Happens-before within a cluster, by vector clocks.
///
/// The agents are the threads, whose time advances when they synchronise, and the mbarriers, whose
/// time is the number of phases completed. Threads that know the same share one clock, so a barrier
/// costs time linear in the number of threads.
namespace tw::sim {

using Time = uint32_t;
inline constexpr Time kNever = std::numeric_limits<Time>::max();

/// For each agent, the time up to which its actions are known to have happened.
class Clock {
 public:
  Time operator[](size_t agent) const { return agent < times_.size() ? times_[agent] : 0; }
  void set(size_t agent, Time time);
  void join(const Clock& other);

 private:
  std::vector<Time> times_;
};

using SharedClock = std::shared_ptr<const Clock>;

/// Collects what the threads that arrive at a barrier know.
class Meeting {
 public:
  void join(const SharedClock& clock);
  void set(size_t agent, Time time) { clock_.set(agent, time); }
  SharedClock publish() const { return std::make_shared<const Clock>(clock_); }

 private:
  Clock clock_;
  SharedClock last_joined_;
};

/// Asynchronous operations that are committed in groups, numbered from 0, and finish in order. For
/// all that a program can tell, a group finishes at the first wait that covers it.
class Groups {
 public:
  uint32_t open() const { return committed_; }
  void commit() { ++committed_; }
  void wait(uint32_t may_be_pending, Time now) {
    if (committed_ > ends_.size() + may_be_pending) ends_.resize(committed_ - may_be_pending, now);
  }
  void finish_all(Time now) { commit(), wait(0, now); }
  Time end(uint32_t group) const { return group < ends_.size() ? ends_[group] : kNever; }

 private:
  uint32_t committed_ = 0;
  std::vector<Time> ends_;
};

/// The times at which a thread has run one kind of fence.
class Fences {
 public:
  void add(Time now) { times_.push_back(now); }
  Time first_from(Time time) const {
    const auto found = std::ranges::lower_bound(times_, time);
    return found != times_.end() ? *found : kNever;
  }

 private:
  std::vector<Time> times_;
};

/// What one thread has waited for and fenced, and when.
struct History {
  Groups copies, store_reads, store_writes;
  Fences proxy_fences, init_fences;
};

/// What the lanes of a warp have done, and what they know of others.
class Timeline {
 public:
  /// Lanes that know the same. Each also knows its own past, whatever the clock says.
  struct View {
    Mask lanes;
    SharedClock clock;
  };

  Timeline(size_t first_agent, int lanes, const SharedClock& start)
      : first_agent_(first_agent), views_{{first_lanes(lanes), start}}, histories_(lanes) {}

  size_t agent(int lane) const { return first_agent_ + lane; }
  Time now() const { return now_; }
  void tick() { ++now_; }

  const std::vector<View>& views() const { return views_; }
  History& history(int lane) { return histories_[lane]; }
  const History& history(int lane) const { return histories_[lane]; }

  /// Tells `meeting` all that `lanes` have done and know.
  void release(Mask lanes, Meeting& meeting);

  /// Lets `lanes` know what `clock` does. `adopt` is for a clock to which they have just released.
  void acquire(Mask lanes, const Clock& clock);
  void adopt(Mask lanes, const SharedClock& clock);

 private:
  const View& view_of(int lane) const;

  size_t first_agent_;
  Time now_ = 1;
  std::vector<View> views_;
  std::vector<History> histories_;
};

}  // namespace tw::sim
