#include "sim/races.h"

#include <optional>

#include "sim/names.h"

namespace tw::sim {
namespace {

/// Why an earlier access does not happen before a later one.
enum class Gap : uint8_t { None, OtherBlock, NotAwaited, NotFenced, NotOrdered };

struct Conflict {
  Gap gap = Gap::None;
  Mask earlier_lanes = 0;
};

bool is_delivery(Touch touch) {
  return touch == Touch::TmaLoadRead || touch == Touch::TmaLoadWrite ||
         touch == Touch::BarrierSignal;
}

bool in_async_proxy(Touch touch) {
  return is_delivery(touch) || touch == Touch::TmaStoreRead || touch == Touch::TmaStoreWrite ||
         touch == Touch::WgmmaRead;
}

/// When an access ended, on the clock of the thread that made it.
Time end_of(const Access& access, const History& history) {
  switch (access.touch) {
    case Touch::CopyRead:
    case Touch::CopyWrite: return history.copies.end(access.when);
    case Touch::TmaStoreRead: return history.store_reads.end(access.when);
    case Touch::TmaStoreWrite: return history.store_writes.end(access.when);
    default: return access.when;
  }
}

/// Someone who is about to touch memory.
struct Observer {
  const Cluster& cluster;
  const Clock& clock;
  const Warp* warp = nullptr;
  Mask lanes = 0;
  bool async_proxy = false;
  bool global = false;

  Conflict look_at(const Access& earlier) const {
    if (!cluster.has(earlier.block)) {
      // Blocks that both use fences are trusted to have passed word by atomic operations.
      const std::set<int>& fenced = cluster.machine.fenced;
      const bool trusted =
          warp && fenced.contains(earlier.block) && fenced.contains(warp->block.index);
      return {trusted ? Gap::None : Gap::OtherBlock, earlier.lanes};
    }
    if (is_delivery(earlier.touch)) {
      const Delivery& delivery = cluster.deliveries[earlier.when];
      const bool known = delivery.end <= clock[delivery.barrier->agent];
      return {known ? Gap::None : Gap::NotAwaited, earlier.lanes};
    }
    const Warp& other = cluster.warp_of(earlier);
    if (earlier.touch == Touch::WgmmaRead) return {gap_to_product(earlier, other), earlier.lanes};
    // Lanes that wrote one value to one place together each know that it is there.
    if (earlier.touch == Touch::Write && &other == warp && (lanes & ~earlier.lanes) == 0 &&
        !async_proxy)
      return {};
    for (const int lane : Each(earlier.lanes)) {
      if (const Gap gap = gap_to(earlier, other, lane); gap != Gap::None) return {gap, only(lane)};
    }
    return {};
  }

  /// A warp waits for its products as one, so any of its lanes can pass the news on.
  Gap gap_to_product(const Access& earlier, const Warp& other) const {
    const Time end = other.products.end(earlier.when);
    if (end == kNever) return Gap::NotAwaited;
    if (&other == warp) return Gap::None;
    for (const int lane : Each(earlier.lanes)) {
      if (end <= clock[other.timeline.agent(lane)]) return Gap::None;
    }
    return Gap::NotOrdered;
  }

  Gap gap_to(const Access& earlier, const Warp& other, int lane) const {
    const History& history = other.timeline.history(lane);
    const bool is_self = &other == warp && lanes == only(lane);
    const Time known = is_self ? other.timeline.now() : clock[other.timeline.agent(lane)];
    const Time end = end_of(earlier, history);
    if (end > known) return end == kNever ? Gap::NotAwaited : Gap::NotOrdered;
    const bool wrote = writes(earlier.touch) || earlier.touch == Touch::Update;
    if (!async_proxy || !wrote || in_async_proxy(earlier.touch)) return Gap::None;
    // The fences that we have cover shared memory only.
    const Fences& fences =
        earlier.touch == Touch::BarrierInit ? history.init_fences : history.proxy_fences;
    return !global && fences.first_from(end) <= known ? Gap::None : Gap::NotFenced;
  }
};

std::string describe(const Access& access, Mask lanes, const Machine& machine) {
  constexpr std::array kNames{"a read",
                              "a cp.async read",
                              "a TMA load's read",
                              "a TMA store's read",
                              "a wgmma read",
                              "an mbarrier operation",
                              "a TMA load's signal",
                              "an atomic update",
                              "a write",
                              "a cp.async write",
                              "a TMA load's write",
                              "a TMA store's write",
                              "an mbarrier's initialisation"};
  static_assert(kNames.size() == static_cast<size_t>(Touch::BarrierInit) + 1);
  return cat(kNames[static_cast<size_t>(access.touch)], " by ",
             name_threads(access.block, access.warp * machine.target.warp_size, lanes), " at ",
             machine.program.steps[access.step].source.loc());
}

std::string_view explain(Gap gap, const Access& earlier) {
  switch (gap) {
    case Gap::OtherBlock: return "nothing orders different blocks";
    case Gap::NotAwaited: return "no wait has shown that the earlier one is finished";
    case Gap::NotFenced:
      return earlier.touch == Touch::BarrierInit
                 ? "the initialisation needs a fence before the barrier that follows it"
                 : "the writer needs a proxy fence after its write, before the barrier";
    default: return "no barrier orders them";
  }
}

bool has_retired(const Machine& machine, int block) {
  return std::ranges::none_of(machine.clusters, [&](const Cluster& c) { return c.has(block); });
}

/// Whether all who see a thread's `next` access end have seen the end of its `old` one of the same
/// kind. Only TMA loads can overtake each other.
bool ends_first(const Turn& turn, const Access& old, const Access& next) {
  if (!is_delivery(old.touch)) return true;
  const std::vector<Delivery>& all = turn.cluster().deliveries;
  return all[old.when].barrier == all[next.when].barrier && all[old.when].end != kNever;
}

/// Drops what `access` makes redundant, and adds it. A write stands for all that came before it. A
/// read stands for the same threads' earlier reads of its kind.
void record(const Turn& turn, Shadow::Cell& cell, const Access& access) {
  bool recorded = false;
  bool emptied = false;
  for (Access& old : cell) {
    if ((old.bytes & access.bytes) == 0) continue;
    if (writes(access.touch)) {
      old.bytes &= ~access.bytes;
    } else if (!turn.cluster().has(old.block)) {
      // A read by a block that is gone races with every write to come, so one of them is enough.
      recorded |= (access.bytes & ~old.bytes) == 0 && has_retired(turn.machine, old.block);
    } else if (old.warp == access.warp && old.block == access.block && old.touch == access.touch) {
      if (old.when == access.when && old.step == access.step && old.bytes == access.bytes) {
        old.lanes |= access.lanes;
        recorded = true;
      } else if ((old.bytes & ~access.bytes) == 0 && ends_first(turn, old, access)) {
        old.lanes &= ~access.lanes;
      }
    }
    emptied |= old.bytes == 0 || old.lanes == 0;
  }
  if (emptied) std::erase_if(cell, [](const Access& a) { return a.bytes == 0 || a.lanes == 0; });
  if (!recorded) cell.push_back(access);
}

/// `name` gives the text for an address.
template <class Name>
void track(const Turn& turn, Access access, Shadow& shadow, int64_t address, int64_t size,
           Name name) {
  if (!turn.machine.config.finds_races) return;
  const int64_t start = address % Shadow::kCellBytes;
  access.bytes = static_cast<uint16_t>(((1 << size) - 1) << start);
  Shadow::Cell& cell = shadow.at(address);
  for (const Access& earlier : cell) {
    if (!conflict(earlier.touch, access.touch)) continue;
    if ((earlier.bytes & access.bytes) == 0) continue;
    for (const Timeline::View& view : turn.warp.timeline.views()) {
      const Mask lanes = view.lanes & access.lanes;
      if (lanes == 0) continue;
      const Observer observer{turn.cluster(),
                              *view.clock,
                              &turn.warp,
                              lanes,
                              in_async_proxy(access.touch),
                              &shadow == &turn.machine.global_shadow};
      const auto [gap, earlier_lanes] = observer.look_at(earlier);
      if (gap == Gap::None) continue;
      throw KernelFault(turn.step.source.loc(), "race on ",
                        name(address - start + lowest(earlier.bytes & access.bytes)), ": ",
                        describe(access, lanes, turn.machine), " follows ",
                        describe(earlier, earlier_lanes, turn.machine), "; ",
                        explain(gap, earlier));
    }
  }
  record(turn, cell, access);
}

}  // namespace

Access access_by(const Turn& turn, Touch touch) {
  return access_by(turn, touch, turn.warp.timeline.now());
}

Access access_by(const Turn& turn, Touch touch, size_t when) {
  return {.lanes = turn.lanes,
          .when = static_cast<uint32_t>(when),
          .block = turn.block().index,
          .step = static_cast<int32_t>(&turn.step - turn.machine.program.steps.data()),
          .bytes = 0,
          .warp = static_cast<uint8_t>(turn.warp.index),
          .touch = touch};
}

void track_shared(const Turn& turn, const Access& access, ThreadBlock& owner, int64_t address,
                  int64_t size) {
  track(turn, access, owner.shadow, address, size, [&](int64_t at) {
    const std::string name = name_shared(turn.machine.program, turn.step, at);
    return &owner == &turn.block() ? name : cat(name, " of block ", owner.index);
  });
}

void track_global(const Turn& turn, const Access& access, const Array& array, int64_t offset,
                  int64_t size) {
  const auto base = std::bit_cast<int64_t>(array.data);
  track(turn, access, turn.machine.global_shadow, base + offset, size, [&](int64_t at) {
    return name_element(turn.machine.program, array, (at - base) / array.element_bytes);
  });
}

void check_left_alone(const ThreadBlock& block) {
  const Machine& machine = block.cluster.machine;
  const SharedClock known = block.exits.publish();
  block.shadow.for_each([&](const Access& access, int64_t cell) {
    if (access.block == block.index && !in_async_proxy(access.touch)) return;
    const auto [gap, lanes] = Observer{block.cluster, *known}.look_at(access);
    if (gap == Gap::None) return;
    const Step& step = machine.program.steps[access.step];
    throw KernelFault(step.source.loc(), "block ", block.index, " exits while ",
                      name_shared(machine.program, step, cell + lowest(access.bytes)),
                      " is in use: it has not waited for ", describe(access, lanes, machine));
  });
}

}  // namespace tw::sim
