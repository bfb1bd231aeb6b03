#include "sim/world.h"

#include <algorithm>
#include <cstdlib>
#include <utility>

#include "ir/world.h"
#include "support/integer.h"

namespace tw::sim {
namespace {

thread_local World::Seat own_seat;

}  // namespace

World::World(int ranks, uint64_t seed)
    : ranks_(ranks),
      is_contrary_(seed == 0),
      random_(seed),
      scheduler_(ranks, seed, [this] { return deliver_any(); }) {}

void World::enter(int rank) {
  scheduler_.enter(rank);
  own_seat = {this, rank};
}

void World::leave(bool has_failed) {
  scheduler_.leave(std::exchange(own_seat, {}).rank, has_failed);
}

const World::Seat& World::seat() { return own_seat; }

std::vector<std::string> World::gather(const std::string& text) {
  const int rank = seat().rank;
  const size_t number = ranks_[rank].gatherings++;
  Gathering& gathering = gatherings_[number];
  gathering.texts.resize(ranks_.size());
  gathering.texts[rank] = text;
  if (++gathering.arrived == size()) {
    launch_history_ = std::make_unique<LaunchHistory>();
    for (Rank& each : ranks_) each.knowledge = {};
  }
  const RankScheduler::Describe stall = [&]() -> RankScheduler::Stall {
    return {{},
            cat(" is waiting on the host for the others, in ", text.substr(0, text.find('\n')))};
  };
  for (scheduler_.yield(rank, nullptr); gathering.arrived < size();) scheduler_.yield(rank, &stall);
  std::vector<std::string> texts = gathering.texts;
  if (++gathering.left == size()) gatherings_.erase(number);
  return texts;
}

std::vector<std::byte*> World::allocate(int64_t bytes) {
  const size_t number = ranks_[seat().rank].allocations++;
  const int64_t pitch = round_up(bytes + 1, kRouteBytes);
  if (number == starts_.size()) {
    const std::shared_ptr<std::byte> all(static_cast<std::byte*>(std::calloc(size() + 1, pitch)),
                                         std::free);
    if (!all) throw std::bad_alloc();
    std::byte* start = all.get() + -std::bit_cast<uint64_t>(all.get()) % kRouteBytes;
    allocations_[starts_.emplace_back(start)] = {{all, start}, pitch, size()};
  }
  std::vector<std::byte*> copies;
  for (int rank = 0; rank < size(); ++rank) copies.push_back(starts_[number] + rank * pitch);
  return copies;
}

void World::release(const std::byte* own) {
  const std::byte* start = find(own)->memory.get();
  if (--allocations_.at(start).holders == 0) allocations_.erase(start);
}

const World::Allocation* World::find(const std::byte* address) const {
  const auto next = allocations_.upper_bound(address);
  if (next == allocations_.begin()) return nullptr;
  const auto& [start, allocation] = *std::prev(next);
  return address < start + allocation.pitch * size() ? &allocation : nullptr;
}

std::optional<int> World::owner_of(const std::byte* address) const {
  const Allocation* allocation = find(address);
  if (allocation == nullptr) return std::nullopt;
  return (address - allocation->memory.get()) / allocation->pitch;
}

std::byte* World::copy_of(const std::byte* address, int rank) const {
  const Allocation& allocation = *find(address);
  std::byte* start = allocation.memory.get();
  return start + rank * allocation.pitch + (address - start) % allocation.pitch;
}

Launched& World::begin(Launched launch) {
  std::deque<Launched>& launches = launch_history_->launches;
  launch.first = launches.empty() ? 0 : launches.back().end();
  launch.rank = seat().rank;
  launch.ordinal = ranks_[launch.rank].launches;
  launch_history_->releases.newest = launch.first;
  return launches.emplace_back(std::move(launch));
}

void World::end(const Launched& launch, Releases learned) {
  Rank& rank = ranks_[launch.rank];
  const Release past{std::make_shared<const Times>(), Launched::past_of(launch.rank), 0,
                     ++rank.launches};
  rank.knowledge.add(launch_history_->releases, past, learned);

  const auto is_known_to_be_over = [&](const Launched& old) {
    return std::ranges::all_of(ranks_, [&](const Rank& each) {
      return each.knowledge.news().of(Launched::past_of(old.rank), 0) > old.ordinal;
    });
  };
  const std::deque<Launched>& launches = launch_history_->launches;
  int& horizon = launch_history_->releases.horizon;
  for (auto old = std::ranges::lower_bound(launches, horizon, {}, &Launched::first);
       old != launches.end() && is_known_to_be_over(*old); ++old)
    horizon = old->end();
}

void World::pause(const RankScheduler::Describe* stall) {
  constexpr uint64_t kUsualDelay = 8;  // In pauses.
  const bool has_delivered = !is_contrary_ && random_() % kUsualDelay == 0 && deliver_any();
  scheduler_.yield(seat().rank, has_delivered ? nullptr : stall);
}

bool World::has_messages_from(int outbox) const {
  return std::ranges::count(under_way_, outbox, &Message::outbox) > 0;
}

void World::deliver(const Message& message) {
  const auto may_stay = [&](const Message& other) {
    return other.outbox != message.outbox || other.peer != message.peer ||
           other.number >= message.follows;
  };
  const auto due = std::stable_partition(under_way_.begin(), under_way_.end(), may_stay);
  std::for_each(due, under_way_.end(), [](const Message& earlier) { earlier.land(); });
  under_way_.erase(due, under_way_.end());
  message.land();
  ++launch_history_->changes;
}

bool World::deliver_any() {
  if (under_way_.empty()) return false;
  const auto chosen = under_way_.end() - 1 -
                      (is_contrary_ ? 0 : static_cast<ptrdiff_t>(random_() % under_way_.size()));
  const Message message = std::move(*chosen);
  under_way_.erase(chosen);
  deliver(message);
  return true;
}

}  // namespace tw::sim
