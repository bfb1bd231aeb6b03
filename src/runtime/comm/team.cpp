#include "runtime/comm/team.h"

#include <algorithm>
#include <array>
#include <utility>

#include "exported_team.h"
#include "ir/world.h"
#include "support/settings.h"

namespace tw::comm {
namespace {

thread_local Team* thread_team = nullptr;
std::atomic<Team*> process_team = nullptr;

/// No exception may pass through C.
template <class F>
const char* reason(void* self, F f) noexcept try {
  f(*static_cast<Team*>(self));
  return nullptr;
} catch (const std::exception& error) {
  thread_local std::string message;
  return (message = error.what()).c_str();
}

tilewright_team table_of(Team& team) {
  const Engine& engine = team.world().engine();
  return {TILEWRIGHT_TEAM_VERSION,
          team.rank(),
          team.size(),
          engine.is_mapped,
          engine.device.ordinal + 1,
          engine.link,
          team.state(),
          &team,
          [](void* self) { return reason(self, [](Team& t) { t.world().require_open(); }); },
          [](void* self, const void* data, int64_t bytes, const void** result) {
            return reason(self, [&](Team& t) { *result = t.routes(data, bytes); });
          },
          [](void* self, int64_t bytes, void** result) {
            return reason(self, [&](Team& t) { *result = t.staging(bytes); });
          },
          [](void* self, void* module) {
            return reason(self, [&](Team& t) { t.world().engine().adopt(module); });
          },
          [](void* self) { static_cast<Team*>(self)->world().abandon(); }};
}

}  // namespace

Team::Team(std::shared_ptr<World> world, std::vector<int> members)
    : world_(std::move(world)),
      members_(std::move(members)),
      rank_(static_cast<int>(std::ranges::find(members_, world_->engine().ranks.rank) -
                             members_.begin())),
      state_(world_->allocate(kTeamStateWords * sizeof(uint64_t), "a team")),
      exported_(std::make_shared<tilewright_team>(table_of(*this))) {}

Team* Team::current() { return thread_team != nullptr ? thread_team : process_team.load(); }

Team& Team::required(std::string_view user) {
  Team* team = current();
  if (team == nullptr) {
    throw std::runtime_error(cat(user,
                                 " needs other ranks, but communication has not been started; ",
                                 "call tw.comm.init, or run it in tw.comm.simulate"));
  }
  team->world().require_open();
  return *team;
}

Team* Team::set_for_thread(Team* team) { return std::exchange(thread_team, team); }
void Team::set_for_process(Team* team) { process_team = team; }

std::shared_ptr<Team> Team::split(int64_t color, int64_t key) const {
  const std::vector<std::string> wishes =
      world_->agree("the split of a team", cat(color, ' ', key));
  std::vector<std::array<int64_t, 2>> places;
  for (int rank = 0; rank < size(); ++rank) {
    const std::vector<std::string> wish = tw::split(wishes[members_[rank]], ' ');
    if (std::stoll(wish[0]) == color) places.push_back({std::stoll(wish[1]), rank});
  }
  std::ranges::sort(places);
  std::vector<int> members;
  for (const auto& place : places) members.push_back(members_[place[1]]);
  return std::make_shared<Team>(world_, members);
}

const int64_t* Team::routes(const void* data, int64_t bytes) {
  const auto found = bytes > 0 ? world_->find(data, bytes) : world_->find(state(), 1);
  if (!found) return nullptr;
  const std::lock_guard lock(mutex_);
  const int64_t*& table = routes_[found->first];
  if (table != nullptr) return table;
  std::vector<int64_t> words(members_.size());
  for (int rank = 0; world_->engine().is_mapped && rank < size(); ++rank) {
    const int64_t distance = found->second.distances[members_[rank]];
    ensure(distance % kRouteBytes == 0, "a peer's memory is ", distance, " bytes away");
    words[rank] = distance / kRouteBytes;
  }
  words.insert(words.end(), members_.begin(), members_.end());
  return table = world_->intern(words);
}

/// Launches that are queued or captured keep the smaller memory that they were given.
std::byte* Team::staging(int64_t bytes) {
  const std::lock_guard lock(mutex_);
  if (bytes > staging_bytes_) {
    const int64_t more = std::max(bytes, 2 * staging_bytes_);
    staging_ = world_->engine().allocate_staging(more);
    staging_bytes_ = more;
  }
  return staging_;
}

}  // namespace tw::comm
