#pragma once

#include <algorithm>
#include <memory>
#include <vector>

#include "sim/lanes.h"
#include "sim/releases.h"

/// Happens-before, by vector clocks.
///
/// A cluster's agents are its threads, whose time advances when they synchronise, and the
/// mbarriers, whose time is the number of phases completed. Threads that know the same share one
/// clock, so a barrier costs time linear in the number of threads.
namespace tw::sim {

/// What someone knows: of their own cluster directly, and of anyone by way of memory fences.
struct Clock {
  Times times;
  Releases releases;

  void join(const Clock& other) {
    times.join(other.times);
    releases.join(other.releases);
  }
};

using SharedClock = std::shared_ptr<const Clock>;

/// Collects what the threads that arrive at a barrier know.
class Meeting {
 public:
  void join(const SharedClock& clock);
  void set(size_t agent, Time time) { clock_.times.raise(agent, time); }
  void join(Releases releases) { clock_.releases.join(releases); }
  SharedClock publish() const { return std::make_shared<const Clock>(clock_); }

 private:
  Clock clock_;
  SharedClock last_joined_;
};

/// Asynchronous operations that are committed in groups, and finish in order. For all that a
/// program can tell, a group finishes at the first wait that covers it.
class Groups {
 public:
  /// Names the operations that start now. The numbers ascend, and change with each commit or cut.
  uint32_t open() const { return open_; }
  void cut() { ++open_; }
  void commit() { commits_.push_back(++open_); }
  void wait(uint32_t may_be_pending, Time now) {
    if (commits_.size() <= may_be_pending) return;
    ends_.resize(std::max<size_t>(ends_.size(), commits_.rbegin()[may_be_pending]), now);
  }
  Time end(uint32_t number) const { return number < ends_.size() ? ends_[number] : kNever; }

 private:
  uint32_t open_ = 0;
  std::vector<uint32_t> commits_;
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

/// An arrival that an mbarrier gets when a thread's copies have landed.
struct CopyArrival {
  uint32_t last_copy;  ///< As `Groups::open` numbers them.
  size_t barrier;      ///< As an agent,
  Time end;            ///< and its time once that phase is over.
};

/// What one thread has waited for and fenced, and when.
struct History {
  Groups copies, store_reads, store_writes;
  std::vector<CopyArrival> copy_arrivals;
  Fences proxy_fences, init_fences;
  Time barriers_fenced = 0;  ///< The last fence that was for the initialisation of mbarriers.
  bool has_fenced_tensors = false;  ///< It has run a proxy fence for global memory.

  Releases heard;              ///< By atomic reads; the next memory fence acquires them.
  Releases acquired;           ///< Beyond those that the thread's clock has.
  Release last_fence;          ///< What an atomic write releases,
  Releases acquired_at_fence;  ///< together with these.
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
  const View& view_of(int lane) const;
  History& history(int lane) { return histories_[lane]; }
  const History& history(int lane) const { return histories_[lane]; }

  /// Tells `meeting` all that `lanes` have done and know.
  void release(Mask lanes, Meeting& meeting);

  /// Lets `lanes` know what `clock` does. `adopt` is for a clock to which they have just released.
  void acquire(Mask lanes, const Clock& clock);
  void adopt(Mask lanes, const SharedClock& clock);

 private:
  void set_view(Mask lanes, const SharedClock& clock);

  size_t first_agent_;
  Time now_ = 1;
  std::vector<View> views_;
  std::vector<History> histories_;
};

}  // namespace tw::sim
