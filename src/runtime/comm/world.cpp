#include <pthread.h>

#include <algorithm>
#include <cstdlib>

#include "runtime/comm/team.h"
#include "runtime/comm/watchdog.h"
#include "support/settings.h"
#include "support/text.h"

namespace tw::comm {
namespace {

int forks = [] {
  pthread_atfork(nullptr, nullptr, [] { ++forks; });
  return 0;
}();

/// A process that cannot hear its launcher would take itself for the whole job.
void require_no_other_ranks() {
  // A batch script of Slurm's is one process, whatever number of tasks it may start.
  const bool is_script = std::getenv("SLURM_JOB_ID") && !std::getenv("SLURM_STEP_ID");
  // One launcher may run within another, so the innermost come first.
  for (const char* name : {"OMPI_COMM_WORLD_SIZE", "WORLD_SIZE", "PMI_SIZE", "MV2_COMM_WORLD_SIZE",
                           "SLURM_STEP_NUM_TASKS", "SLURM_NTASKS"}) {
    const char* size = std::getenv(name);
    if (size == nullptr || *size == '\0') continue;
    if (std::atoi(size) <= 1 || (is_script && std::string_view(name).starts_with("SLURM"))) return;
    throw std::runtime_error(cat(name, " says that the job has ", size,
                                 " ranks, but this launcher cannot be joined; ",
                                 "use the mpirun that goes with your mpicc, `srun --mpi=pmix`, or "
                                 "for GPUs torchrun"));
  }
}

}  // namespace

World::World(std::unique_ptr<Engine> engine) : engine_(std::move(engine)), generation_(forks) {}

std::shared_ptr<Team> World::start(std::unique_ptr<Engine> engine) {
  if (engine->ranks.size == 1 && engine->device != Device::simulated()) require_no_other_ranks();
  const auto world = std::make_shared<World>(std::move(engine));
  const std::vector<std::string> maps = world->agree("the start", text(world->engine_->is_mapped));
  world->engine_->is_mapped = std::ranges::count(maps, text(false)) == 0;
  std::vector<int> all;
  while (all.size() < maps.size()) all.push_back(static_cast<int>(all.size()));
  return std::make_shared<Team>(world, all);
}

std::vector<std::string> World::gather(const std::string& call, const std::string& text) {
  std::optional<Deadline> deadline;
  if (engine_->device != Device::simulated()) deadline.emplace(call);
  return engine_->ranks.gather(cat(call, '\n', text));
}

std::vector<std::string> World::agree(const std::string& call, const std::string& own) {
  require_open();
  std::vector<std::string> all = gather(call, own);
  const auto call_of = [&](size_t rank) { return all[rank].substr(0, all[rank].find('\n')); };
  for (size_t rank = 0; rank < all.size(); ++rank) {
    if (call_of(rank) == call_of(0)) continue;
    abandon();
    throw std::runtime_error(cat("the ranks disagree: rank 0 is in ", call_of(0), ", but rank ",
                                 rank, " is in ", call_of(rank),
                                 "; all must make the same collective calls, in the same order"));
  }
  for (std::string& text : all) text.erase(0, call.size() + 1);
  return all;
}

void World::barrier() {
  require_open();
  engine_->synchronize();
  agree("a barrier");
}

std::shared_ptr<const Segment> World::allocate(int64_t bytes, const std::string& what) {
  require_open();
  std::string dropped;
  if (const std::lock_guard lock(mutex_); !dropped_.empty()) dropped = join(dropped_, " ");
  if (!dropped.empty()) engine_->synchronize();
  const std::string call = "the allocation of " + what;
  free_what_all_have_dropped(agree(call, dropped));

  Segment segment{};
  try {
    std::optional<Deadline> deadline;
    if (engine_->device != Device::simulated()) deadline.emplace(call);
    segment = engine_->allocate(std::max<int64_t>(bytes, 1));
  } catch (...) {
    abandon();
    throw;
  }
  agree(call);  // No rank may write to memory that its owner has yet to clear.

  const std::lock_guard lock(mutex_);
  const int64_t number = allocations_++;
  segments_[segment.data] = {number, segment};
  return {new Segment(segment), [world = shared_from_this(), number](const Segment* own) {
            const std::lock_guard held(world->mutex_);
            world->dropped_.insert(number);
            delete own;
          }};
}

void World::free_what_all_have_dropped(const std::vector<std::string>& lists) {
  std::map<int64_t, size_t> votes;
  for (const std::string& list : lists) {
    for (const std::string& number : split(list, ' ')) ++votes[std::stoll(number)];
  }
  for (const auto& [number, count] : votes) {
    if (count < lists.size()) continue;
    std::unique_lock lock(mutex_);
    const auto is_it = [wanted = number](const auto& entry) {
      return entry.second.first == wanted;
    };
    const Segment segment =
        segments_.extract(std::ranges::find_if(segments_, is_it)).mapped().second;
    dropped_.erase(number);
    lock.unlock();
    engine_->release(segment);
  }
}

std::optional<std::pair<int64_t, Segment>> World::find(const void* data, int64_t bytes) const {
  const auto* first = static_cast<const std::byte*>(data);
  const std::lock_guard lock(mutex_);
  const auto next = segments_.upper_bound(first);
  if (next == segments_.begin()) return std::nullopt;
  const auto& [start, entry] = *std::prev(next);
  return first + bytes <= start + entry.second.bytes ? std::optional(entry) : std::nullopt;
}

const int64_t* World::intern(const std::vector<int64_t>& words) {
  const std::lock_guard lock(mutex_);
  auto& [kept, copy] = *tables_.try_emplace(words).first;
  return copy != nullptr ? copy : copy = engine_->upload(kept);
}

void World::shut_down() {
  if (state_ != State::Open || generation_ != forks) return;
  engine_->synchronize();
  agree("the shutdown");
  state_ = State::ShutDown;
}

void World::close() {
  if (state_ != State::ShutDown) return;
  state_ = State::Closed;
  std::map<int64_t, Segment> in_order;
  for (const auto& [start, entry] : segments_) in_order.insert(entry);
  const Deadline deadline("the end of the job");
  for (const auto& [number, segment] : in_order) engine_->release(segment);
  engine_->close();
}

void World::abandon() {
  state_ = State::Abandoned;
  engine_->abandon();
}

void World::require_open() const {
  if (generation_ != forks && engine_->device != Device::simulated()) {
    throw std::runtime_error(
        "a forked process is not a rank, so it cannot communicate; only its parent can");
  }
  if (state_ == State::Open) return;
  throw std::runtime_error(state_ == State::Abandoned
                               ? "communication has failed earlier, so the job must end"
                               : "communication has been shut down");
}

}  // namespace tw::comm
