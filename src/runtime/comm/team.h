#pragma once

#include <atomic>
#include <mutex>
#include <optional>
#include <set>

#include "runtime/comm/engine.h"

struct tilewright_team;

namespace tw::comm {

class Team;

/// All ranks of a job. Its collective calls check that every rank is making the same one.
class World : public std::enable_shared_from_this<World> {
 public:
  /// Collective. Returns the team of all ranks.
  static std::shared_ptr<Team> start(std::unique_ptr<Engine> engine);

  explicit World(std::unique_ptr<Engine> engine);

  Engine& engine() const { return *engine_; }

  /// Collective: each rank's `own`. Throws std::runtime_error in all if they differ in `call`,
  /// which is a line for people.
  std::vector<std::string> agree(const std::string& call, const std::string& own = "");

  /// Collective, and waits for the ranks' kernels too.
  void barrier();

  /// Collective. The memory is zeroed, and is freed by a later call once all ranks have let go.
  std::shared_ptr<const Segment> allocate(int64_t bytes, const std::string& what);

  /// The allocation that holds all these bytes, by its number. Numbers are not used again.
  std::optional<std::pair<int64_t, Segment>> find(const void* data, int64_t bytes) const;

  /// A lasting copy of the words, where kernels can read it.
  const int64_t* intern(const std::vector<int64_t>& words);

  /// Collective. After it the memory is still there, but nothing else works.
  void shut_down();

  /// Frees everything, if the world was shut down.
  void close();

  /// After a failure, the ranks can no longer be trusted to make the same calls.
  void abandon();
  void require_open() const;

 private:
  enum class State : uint8_t { Open, ShutDown, Closed, Abandoned };

  std::vector<std::string> gather(const std::string& call, const std::string& text);
  void free_what_all_have_dropped(const std::vector<std::string>& lists);

  std::unique_ptr<Engine> engine_;
  std::atomic<State> state_ = State::Open;
  int64_t allocations_ = 0;
  int generation_;  ///< How many forks there had been when it was made.

  mutable std::mutex mutex_;
  std::map<const std::byte*, std::pair<int64_t, Segment>> segments_;
  std::set<int64_t> dropped_;
  std::map<std::vector<int64_t>, const int64_t*> tables_;
};

/// Some ranks of a world, numbered from 0. A kernel's ranks are those of the current team.
class Team {
 public:
  Team(std::shared_ptr<World> world, std::vector<int> members);

  /// That of the calling thread, or else that of the process; or null.
  static Team* current();
  /// The same, but without one that is open it throws std::runtime_error, which names `user`.
  static Team& required(std::string_view user);
  /// The teams must outlive their turns. The first returns the one before.
  static Team* set_for_thread(Team* team);
  static void set_for_process(Team* team);

  World& world() const { return *world_; }
  int rank() const { return rank_; }
  int size() const { return static_cast<int>(members_.size()); }

  /// Collective over the world. The ranks of this team that give one color make a team, in the
  /// order of their keys.
  std::shared_ptr<Team> split(int64_t color, int64_t key) const;

  /// What a call's buffers of the roles in ir/buffer.h are. Memory that is not symmetric has no
  /// routes.
  const int64_t* routes(const void* data, int64_t bytes);
  std::byte* state() const { return state_->data; }
  std::byte* staging(int64_t bytes);

  /// The team as the runtime's core takes it, here and in exported libraries.
  const tilewright_team* exported() const { return exported_.get(); }

 private:
  std::shared_ptr<World> world_;
  std::vector<int> members_;
  int rank_;
  std::shared_ptr<const Segment> state_;
  std::shared_ptr<const tilewright_team> exported_;

  std::mutex mutex_;
  std::map<int64_t, const int64_t*> routes_;  ///< By the number of the allocation.
  std::byte* staging_ = nullptr;
  int64_t staging_bytes_ = 0;
};

}  // namespace tw::comm
