#pragma once

#include <array>
#include <deque>
#include <list>
#include <map>
#include <optional>
#include <string>
#include <tuple>
#include <unordered_map>
#include <vector>

#include "sim/launch_history.h"
#include "sim/marks.h"
#include "sim/program.h"
#include "sim/shadow.h"
#include "sim/timeline.h"

/// The state of a running launch.
namespace tw::sim {

/// What fresh memory holds: NaN in every float type.
inline constexpr std::byte kPoison{0xFF};

inline constexpr int kWarpsPerGroup = 4;

struct Cluster;
struct Machine;
struct ThreadBlock;
class World;

/// Lanes of a warp that are at the same step.
struct Path {
  enum class State : uint8_t {
    Ready,
    Stalled,  ///< Will try its step again.
    Parked,   ///< Has arrived at a barrier; whoever completes that moves it on.
  };

  Mask lanes;
  int step = 0;
  State state = State::Ready;
};

/// What wgmma needs to know about one 32-bit register, for all lanes of a warp.
struct RegisterState {
  const Step* wgmma = nullptr;   ///< The last wgmma that used it,
  uint32_t group = 0;            ///< its group,
  int64_t accumulator = -1;      ///< and, if it is an accumulator, the first register of that.
  const Step* writer = nullptr;  ///< The last ordinary write,
  uint32_t fences = 0;           ///< and the number of wgmma fences before it.
};

/// What some lanes have done in a While since anything last changed for others to see.
struct IdleLoop {
  uint64_t changes = 0;  ///< The machine's count.
  uint64_t iterations = 0;
  std::vector<std::byte> state{};  ///< Their variables and locals an iteration ago, if saved.
  bool spins = false;
};

struct Warp {
  Warp(ThreadBlock& block, int index, const SharedClock& start);

  Value variable(int64_t slot) const {
    return {&variables[slot * kRow], forms[slot].uniform ? 0 : 1, 0, forms[slot].tainted};
  }
  void assign(int64_t slot, Value value, Mask lanes);

  std::byte* locals_of(int lane) { return locals.data() + lane * local_bytes; }
  int thread(int lane) const { return first_thread + lane; }

  ThreadBlock& block;
  int index;
  int first_thread;
  Mask all;    ///< The lanes that exist.
  Mask live;   ///< Those that have not exited.
  Mask early;  ///< Those that may be running before the stream's earlier kernels are over.
  Mask at_cluster_barrier = 0;  ///< Those that have arrived in its current phase,
  Mask owe_cluster_wait = 0;    ///< and those that have arrived, and not waited since.
  std::vector<Path> paths;
  Timeline timeline;

  struct Form {
    bool uniform = false;
    bool tainted = false;
  };
  std::vector<uint64_t> variables;
  std::vector<Form> forms;
  int64_t local_bytes;
  std::vector<std::byte> locals;
  RegisterMarks marks;
  std::map<std::pair<const Step*, Mask>, IdleLoop> idle_loops;

  Groups wgmmas;
  uint32_t wgmma_fences = 0;
  std::vector<RegisterState> registers;
  int register_limit;  ///< For each thread, as setmaxnreg has left it.
};

struct NamedBarrier {
  int64_t threads = 0;
  const Step* first_arrival = nullptr;
  int64_t arrived = 0;  ///< In threads.
  std::vector<Warp*> waiting;
  Meeting meeting;
};

struct Mbarrier {
  size_t agent = 0;
  Time time = 0;  ///< Phases completed, also before it was last initialised.
  int64_t phase = 0;
  int64_t arrivals = 0;
  int64_t pending_arrivals = 0;
  int64_t pending_bytes = 0;
  Meeting meeting{};
  SharedClock completed{};  ///< What a wait learns.
};

/// The instructions that some warps of a warpgroup have run, and the others still must.
struct Warpgroup {
  struct Entry {
    const Step* step;
    std::array<uint64_t, 3> operands;
    int warps;
  };

  std::deque<Entry> unfinished;
  std::array<size_t, kWarpsPerGroup> position{};  ///< Of each warp, within `unfinished`.
};

/// The messages that a block has left to the library, by their numbers.
struct Outbox {
  struct Entry {
    int peer;
    bool obeys_fences;
  };

  bool is_fenced(size_t number) const { return number < fenced && sent[number].obeys_fences; }

  std::vector<Entry> sent;
  size_t fenced = 0;  ///< How many came before the last fence.
};

struct ThreadBlock {
  ThreadBlock(Cluster& cluster, int index, const SharedClock& start);

  int id() const;  ///< As an Access has it.

  Cluster& cluster;
  int index;  ///< In the grid.
  std::deque<Warp> warps;
  std::vector<Warpgroup> warpgroups;
  int live_threads;
  Meeting exits;

  std::vector<std::byte> shared;
  std::optional<MemoryMarks> marks;
  Shadow shadow;
  Postings posted;
  Outbox outbox;
  std::array<NamedBarrier, 16> barriers;
  std::map<int64_t, Mbarrier> mbarriers;  ///< By address.
  int64_t grid_syncs = 0;                 ///< How many it has come to.
  bool waits_for_grid = false;
  int free_registers = 0;  ///< In units of one for each lane of a warp.
};

/// A bulk copy, or the part of a TMA load that goes to one block. Its data is moved at once, since
/// nothing may look at it early; its bytes are counted later.
struct Delivery {
  Mbarrier* barrier;
  int64_t bytes;
  Time end = kNever;  ///< On the barrier's clock.
};

struct Cluster {
  Cluster(Machine& machine, int first_index);

  bool has(int block) const { return block >= first_block && block < first_block + size; }
  const Warp& warp_of(const Access& access) const {
    return blocks[access.block - first_block].warps[access.warp];
  }

  Machine& machine;
  int first_block;  ///< Its id.
  int size;
  std::deque<ThreadBlock> blocks;
  size_t agents = 0;

  int live_threads;
  int arrived_threads = 0;  ///< At the cluster's barrier.
  Meeting meeting;
  SharedClock completed;  ///< What a wait there learns.
  /// That barrier as an agent, once it has opened. Who knows of it knows that all blocks have
  /// begun.
  std::optional<size_t> barrier_agent;

  std::vector<Delivery> deliveries;
  std::vector<size_t> under_way;  ///< The deliveries whose bytes are not counted yet.
};

struct Machine {
  const Launch& launch;
  const GpuTarget& target;
  const Config& config;
  UndefinedTracker& tracker;
  Program program;
  World* world;  ///< Null unless the launch uses symmetric memory.
  LaunchHistory& launch_history;
  const Launched& self;

  const Launched& launch_of(int block) const;

  std::list<Cluster> clusters{};  ///< The resident ones.
  Shadow global_shadow{};         ///< By host address, so tensors that overlap share their state.
  int64_t blocks = 0;
  bool is_dependent_launch = false;

  int64_t grid_arrivals = 0;
  Postings posted{};
  Releases::Arena& releases = launch_history.releases;
  uint64_t& changes = launch_history.changes;
  Releases at_grid_barrier{}, at_exits{};  ///< In a world: what the blocks knew there.

  /// A step, the array and index that it read, and for a local array the thread.
  using OriginKey = std::tuple<const Step*, const Array*, int64_t, int>;
  std::map<OriginKey, Origin> origins{};
  std::string suspects{};  ///< The undefined values that have steered the run, as a fault's notes.

  std::vector<uint64_t> scratch = std::vector<uint64_t>(program.scratch);
};

}  // namespace tw::sim
