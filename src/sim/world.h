#pragma once

#include <map>
#include <memory>
#include <optional>

#include "sim/launch_history.h"
#include "sim/rank_scheduler.h"

namespace tw::sim {

/// Several simulated ranks, each with a thread of its own, and the network between them.
///
/// Data moves as it is sent, since the race detector lets nobody look at it early. Only what a rank
/// may wait for, a signal or an atomic update, arrives later.
class World {
 public:
  struct Seat {
    World* world = nullptr;
    int rank = 0;
  };

  struct Message {
    int outbox, peer;
    size_t number;
    size_t follows;  ///< Those below this number that go to the same peer must arrive first.
    std::function<void()> land;
  };

  static constexpr int kMostRanks = 256;

  World(int ranks, uint64_t seed);

  int size() const { return static_cast<int>(ranks_.size()); }

  /// The calling thread is that rank from the one until the other.
  void enter(int rank);
  void leave(bool has_failed);
  static const Seat& seat();

  /// Each rank's text, once all have come. Whatever any did before is then over.
  std::vector<std::string> gather(const std::string& text);

  /// The calling rank's next symmetric allocation, as the zeroed copies of all ranks. It lasts as
  /// long as the world, or until all have released it.
  std::vector<std::byte*> allocate(int64_t bytes);
  void release(const std::byte* own);

  /// Whose symmetric memory holds an address, and where that is in another rank's.
  std::optional<int> owner_of(const std::byte* address) const;
  std::byte* copy_of(const std::byte* address, int rank) const;

  // For the calling rank's launches.
  LaunchHistory& launch_history() { return *launch_history_; }
  Launched& begin(Launched launch);
  void end(const Launched& launch, Releases learned);
  Releases knowledge() const { return ranks_[seat().rank].knowledge; }
  uint64_t next_seed() { return random_(); }
  void pause(const RankScheduler::Describe* stall);

  void post(Message message) { under_way_.push_back(std::move(message)); }
  bool has_messages_from(int outbox) const;
  /// Delivers a message at once, after those that must come before it.
  void deliver(const Message& message);

 private:
  struct Rank {
    size_t gatherings = 0, allocations = 0;
    Time launches = 0;
    Releases knowledge;  ///< What its next launch starts with.
  };

  struct Allocation {
    std::shared_ptr<std::byte> memory;
    int64_t pitch;
    int holders;
  };

  struct Gathering {
    std::vector<std::string> texts;
    int arrived = 0, left = 0;
  };

  const Allocation* find(const std::byte* address) const;
  bool deliver_any();

  std::vector<Rank> ranks_;
  bool is_contrary_;  ///< Messages arrive as late as they can, and the newest first.
  std::mt19937_64 random_;
  RankScheduler scheduler_;
  std::unique_ptr<LaunchHistory> launch_history_ = std::make_unique<LaunchHistory>();
  std::map<size_t, Gathering> gatherings_;
  std::vector<std::byte*> starts_;  ///< Of the allocations, in their order.
  std::map<const std::byte*, Allocation> allocations_;
  std::vector<Message> under_way_;
};

}  // namespace tw::sim
