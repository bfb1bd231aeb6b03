#pragma once

#include <algorithm>
#include <limits>
#include <map>
#include <memory>
#include <vector>

#include "sim/lanes.h"

/// Happens-before, by vector clocks.
///
/// A cluster's agents are its threads, whose time advances when they synchronise, and the
/// mbarriers, whose time is the number of phases completed. Threads that know the same share one
/// clock, so a barrier costs time linear in the number of threads.
namespace tw::sim {

using Time = uint32_t;
inline constexpr Time kNever = std::numeric_limits<Time>::max();

/// For each agent of a cluster, the time up to which its actions are known to have happened.
class Times {
 public:
  Time operator[](size_t agent) const { return agent < times_.size() ? times_[agent] : 0; }
  void set(size_t agent, Time time);
  void join(const Times& other);
  bool operator==(const Times&) const = default;

 private:
  std::vector<Time> times_;
};

/// The same for any number of clusters, each named by its first block.
class News {
 public:
  bool empty() const { return times_.empty(); }
  const Times& of(int cluster) const;
  void join(int cluster, const std::shared_ptr<const Times>& times);
  void join(const News& other);

 private:
  std::map<int, std::shared_ptr<const Times>> times_;
};

/// What someone knows of their own cluster and, if fences have brought any news, of others.
class Clock {
 public:
  Clock() = default;
  Clock(News news, int own_cluster);
  News as_news(int own_cluster) const;

  Time operator[](size_t agent) const { return times_[agent]; }
  Time abroad(int cluster, size_t agent) const { return news_ ? news_->of(cluster)[agent] : 0; }
  void set(size_t agent, Time time) { times_.set(agent, time); }
  void join(const Clock& other);

 private:
  Times times_;
  std::shared_ptr<const News> news_;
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

  News heard;                  ///< By atomic reads; the next memory fence acquires it.
  SharedClock known_at_fence;  ///< At the last memory fence; atomic writes release it.
  Time fenced_at = 0;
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
  size_t first_agent_;
  Time now_ = 1;
  std::vector<View> views_;
  std::vector<History> histories_;
};

}  // namespace tw::sim
