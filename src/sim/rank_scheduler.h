#pragma once

#include <condition_variable>
#include <functional>
#include <mutex>
#include <random>
#include <vector>

#include "support/error.h"

namespace tw::sim {

/// Ends a rank that has done nothing wrong itself.
struct Abandoned : std::runtime_error {
  Abandoned() : runtime_error("another rank has failed") {}
};

/// Lets the threads of simulated ranks run one at a time, in an order that the seed decides.
class RankScheduler {
 public:
  /// What a rank that cannot move is waiting for.
  struct Stall {
    SourceLoc loc;
    std::string text;
  };
  using Describe = std::function<Stall()>;

  /// `nudge` is called when no rank can move, and says whether it has changed anything.
  RankScheduler(int ranks, uint64_t seed, std::function<bool()> nudge);

  /// A rank begins with the one, and ends with the other.
  void enter(int rank);
  void leave(int rank, bool has_failed);

  /// Lets the others run. `stall` is null if this rank has moved. Throws KernelFault if none
  /// ever will again, and Abandoned if another has failed.
  void yield(int rank, const Describe* stall);

 private:
  struct Runner {
    const Describe* stall = nullptr;
    bool is_done = false;
    std::condition_variable picked;
  };

  void wake_all();
  bool pick_next();
  [[noreturn]] void report_deadlock();

  std::mutex mutex_;
  std::vector<Runner> runners_;
  std::mt19937_64 random_;
  std::function<bool()> nudge_;
  int running_ = 0;
  bool has_failed_ = false;
};

}  // namespace tw::sim
