#include "sim/races.h"

#include <optional>

#include "sim/names.h"

namespace tw::sim {
namespace {

/// Why an earlier access does not happen before a later one.
enum class Gap : uint8_t {
  None,
  OtherBlock,
  OtherRank,
  UnderWay,
  NotAwaited,
  NotFenced,
  NotOrdered
};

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

bool is_store(Touch touch) { return touch == Touch::Write || touch == Touch::UniformWrite; }
bool is_copy(Touch touch) { return touch == Touch::CopyRead || touch == Touch::CopyWrite; }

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
  std::array<const News*, 2> news{};  ///< What memory fences have brought, if that is to count.

  Time heard_of(int first_block, size_t agent) const {
    if (news[0] == nullptr) return 0;
    return std::max(news[0]->of(first_block, agent), news[1]->of(first_block, agent));
  }
  Time time_of(size_t agent) const {
    return std::max(clock.times[agent], heard_of(cluster.first_block, agent));
  }

  Conflict look_at(const Access& earlier) const {
    if (!cluster.has(earlier.block)) return {gap_to_other_cluster(earlier), earlier.lanes};
    if (is_delivery(earlier.touch)) {
      const Delivery& delivery = cluster.deliveries[earlier.when];
      const bool known = delivery.end <= time_of(delivery.barrier->agent);
      return {known ? Gap::None : Gap::NotAwaited, earlier.lanes};
    }
    const Warp& other = cluster.warp_of(earlier);
    if (earlier.touch == Touch::WgmmaRead) return {gap_to_wgmma(earlier, other), earlier.lanes};
    // Lanes that wrote one value to one place together each know that it is there.
    if (is_store(earlier.touch) && &other == warp && (lanes & ~earlier.lanes) == 0 && !async_proxy)
      return {};
    for (const int lane : Each(earlier.lanes)) {
      if (const Gap gap = gap_to(earlier, other, lane); gap != Gap::None) return {gap, only(lane)};
    }
    return {};
  }

  /// That cluster may be gone, and its waits with it. So for an asynchronous access, any news of
  /// its thread must do.
  Gap gap_to_other_cluster(const Access& earlier) const {
    const Machine& machine = cluster.machine;
    if (earlier.block < machine.launch_history.releases.horizon) return Gap::None;
    const Launched& by = machine.launch_of(earlier.block);
    const bool is_over = by.rank == machine.self.rank
                             ? &by != &machine.self
                             : heard_of(Launched::past_of(by.rank), 0) > by.ordinal;
    if (is_over) return Gap::None;
    if (by.is_outbox(earlier.block))
      return heard_of(earlier.block, earlier.when) > 0 ? Gap::None : Gap::UnderWay;
    const int place = by.index_of(earlier.block) % by.cluster;
    const int first_agent = place * by.threads + earlier.warp * machine.target.warp_size;
    const Time end = is_copy(earlier.touch) || in_async_proxy(earlier.touch) ? 1 : earlier.when;
    for (const int lane : Each(earlier.lanes)) {
      if (heard_of(earlier.block - place, first_agent + lane) < end)
        return &by == &machine.self ? Gap::OtherBlock : Gap::OtherRank;
    }
    return Gap::None;
  }

  /// Whether the lanes know of some uniform write in `cell` that covers `bytes`. The others there
  /// only repeat it.
  bool knows_value(const Shadow::Cell& cell, uint16_t bytes) const {
    Mask unaware = lanes;
    for (Access write : cell) {
      if (write.touch != Touch::UniformWrite || write.superseded || (bytes & ~write.bytes) != 0)
        continue;
      const bool is_own = write.block == warp->block.id() && write.warp == warp->index;
      if (is_own && !async_proxy) unaware &= ~write.lanes;
      for (const int lane : Each(write.lanes)) {
        write.lanes = only(lane);
        if (look_at(write).gap == Gap::None) return true;
      }
    }
    return unaware == 0;
  }

  /// Whoever has seen an arrival that followed a copy sees the copy, and so does their wgmma.
  bool has_seen_arrival(const Access& copy, const History& history) const {
    const auto& all = history.copy_arrivals;
    return std::any_of(std::ranges::lower_bound(all, copy.when, {}, &CopyArrival::last_copy),
                       all.end(),
                       [&](const CopyArrival& a) { return a.end <= time_of(a.barrier); });
  }

  /// A warp waits for its wgmmas as one, so any of its lanes can pass the news on.
  Gap gap_to_wgmma(const Access& earlier, const Warp& other) const {
    const Time end = other.wgmmas.end(earlier.when);
    if (end == kNever) return Gap::NotAwaited;
    if (&other == warp) return Gap::None;
    for (const int lane : Each(earlier.lanes)) {
      if (end <= time_of(other.timeline.agent(lane))) return Gap::None;
    }
    return Gap::NotOrdered;
  }

  Gap gap_to(const Access& earlier, const Warp& other, int lane) const {
    const History& history = other.timeline.history(lane);
    if (is_copy(earlier.touch) && has_seen_arrival(earlier, history)) return Gap::None;
    const bool is_self = &other == warp && lanes == only(lane);
    const Time known = is_self ? other.timeline.now() : time_of(other.timeline.agent(lane));
    const Time end = end_of(earlier, history);
    if (end > known) return end == kNever ? Gap::NotAwaited : Gap::NotOrdered;
    const bool wrote = writes(earlier.touch) || earlier.touch == Touch::Update;
    const bool loaded = earlier.touch == Touch::Read && !global;
    if (!async_proxy || !(wrote || loaded) || in_async_proxy(earlier.touch)) return Gap::None;
    if (global)
      return warp->timeline.history(lowest(lanes)).has_fenced_tensors ? Gap::None : Gap::NotFenced;
    const Fences& fences =
        earlier.touch == Touch::BarrierInit ? history.init_fences : history.proxy_fences;
    return fences.first_from(end) <= known ? Gap::None : Gap::NotFenced;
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
                              "a write",
                              "a cp.async write",
                              "a TMA load's write",
                              "a TMA store's write",
                              "an mbarrier's initialisation"};
  static_assert(kNames.size() == static_cast<size_t>(Touch::BarrierInit) + 1);
  const Launched& by = machine.launch_of(access.block);
  std::string what = kNames[static_cast<size_t>(access.touch)];
  if (&by == &machine.self &&
      is_instruction(machine.program.steps[access.step].source, Opcode::CopyRemote))
    what = access.touch == Touch::TmaLoadRead ? "a copy to another block"
                                              : "a copy from another block";
  return cat(what, " by ", by.is_outbox(access.block) ? "a message from " : "",
             name_threads(by.index_of(access.block), access.warp * machine.target.warp_size, lanes),
             name_rank(by), " at ", by.lines[access.step]);
}

std::string_view wait_for(Touch touch) {
  if (is_copy(touch)) return "T.ptx_wait_group for its group";
  if (is_delivery(touch)) return "T.barrier_wait for that phase of its barrier";
  return touch == Touch::WgmmaRead ? "T.wait_wgmma" : "a wait for the store";
}

std::string explain(Gap gap, const Access& earlier, const Access& later) {
  switch (gap) {
    case Gap::OtherBlock:
      if (earlier.touch == Touch::Update && later.touch == Touch::Update)
        return "one has the scope of a block, so give both that of the device";
      return "nothing orders different blocks, so give each its own elements, or order them by "
             "T.sync_grid, a second kernel, or atomics that release and acquire";
    case Gap::OtherRank:
      return "nothing orders different ranks, so put T.comm.barrier between them, or a signal "
             "and its wait";
    case Gap::UnderWay:
      return "nothing shows that the message has arrived. A signal tells only of its own put, and "
             "of those to that rank before a T.comm.fence; so give each put its own signal, or "
             "add a fence, T.comm.quiet or T.comm.barrier";
    case Gap::NotAwaited:
      return cat("no wait has shown that the earlier one is finished, so put ",
                 wait_for(earlier.touch), " between them");
    case Gap::NotFenced:
      if (earlier.touch == Touch::Read)
        return "the reader needs a proxy fence after its read, before the barrier";

      return earlier.touch == Touch::BarrierInit
                 ? "the initialisation needs a fence before the barrier that follows it"
                 : "the writer needs a proxy fence after its write, before the barrier";
    default:
      if (later.touch == Touch::CopyWrite || later.touch == Touch::TmaLoadWrite) {
        return cat("no barrier orders them, so put one between them, or ", wait_for(later.touch),
                   " before the other access if that is meant to follow the copy");
      }
      return "no barrier orders them, so put one between them, or give each thread its own "
             "elements";
  }
}

bool has_retired(const Machine& machine, int block) {
  return std::ranges::none_of(machine.clusters, [&](const Cluster& c) { return c.has(block); });
}

/// Whether all who see a thread's `next` access end have seen the end of its `old` one of the same
/// kind. Only TMA loads can overtake each other.
bool ends_first(const WarpStep& step, const Access& old, const Access& next) {
  if (!is_delivery(old.touch)) return true;
  const std::vector<Delivery>& all = step.cluster().deliveries;
  return all[old.when].barrier == all[next.when].barrier && all[old.when].end != kNever;
}

/// What came before a uniform write stays, since a write that repeats it must follow that too.
void supersede(Shadow::Cell& cell, const Access& write) {
  for (size_t i = 0, count = cell.size(); i < count; ++i) {
    Access part = cell[i];
    part.bytes &= write.bytes;
    cell[i].bytes &= ~write.bytes;
    if (part.bytes == 0 || part.superseded) continue;
    part.superseded = true;
    cell.push_back(part);
  }
  std::erase_if(cell, [](const Access& a) { return a.bytes == 0; });
  cell.push_back(write);
}

/// Drops what `access` makes redundant, and adds it. A write stands for all that came before it. A
/// read, or a write that only `repeats` another, stands for the same threads' earlier ones.
void record(const WarpStep& step, Shadow::Cell& cell, const Access& access, bool repeats) {
  if (access.touch == Touch::UniformWrite && !repeats) return supersede(cell, access);
  bool recorded = false;
  bool emptied = false;
  for (Access& old : cell) {
    if ((old.bytes & access.bytes) == 0) continue;
    if ((writes(access.touch) && !repeats) ||
        old.block < step.machine.launch_history.releases.horizon) {
      old.bytes &= ~access.bytes;
    } else if (old.superseded) {
      continue;
    } else if (!step.cluster().has(old.block)) {
      // A read by a block that is gone races with every write to come, so one of them is enough.
      recorded |= !repeats && !step.machine.program.has_fences &&
                  !step.machine.program.has_block_atomics && (access.bytes & ~old.bytes) == 0 &&
                  has_retired(step.machine, old.block);
    } else if (old.warp == access.warp && old.block == access.block && old.touch == access.touch) {
      if (old.when == access.when && old.step == access.step && old.bytes == access.bytes) {
        old.lanes |= access.lanes;
        recorded = true;
      } else if (repeats) {
        // More threads know of the older write.
        recorded |= old.bytes == access.bytes && (access.lanes & ~old.lanes) == 0;
      } else if ((old.bytes & ~access.bytes) == 0 && ends_first(step, old, access)) {
        old.lanes &= ~access.lanes;
      }
    }
    emptied |= old.bytes == 0 || old.lanes == 0;
  }
  if (emptied) std::erase_if(cell, [](const Access& a) { return a.bytes == 0 || a.lanes == 0; });
  if (!recorded) cell.push_back(access);
}

/// Whether two atomic operations are in different blocks, and one is indivisible only in its own.
bool out_of_reach(const Machine& machine, const Access& a, const Access& b) {
  if (!machine.program.has_block_atomics || a.block == b.block || a.touch != Touch::Update ||
      &machine.launch_of(a.block) != &machine.self)
    return false;
  const auto is_narrow = [&](const Access& access) {
    const auto* op = machine.program.steps[access.step].source.as<Update>();
    return op != nullptr && op->reach == Reach::Block;
  };
  return is_narrow(a) || is_narrow(b);
}

/// Throws if `earlier` does not happen before `access`. `start` is the first byte of their cell.
void check_order(const WarpStep& step, const Access& access, const Access& earlier,
                 const Shadow::Cell& cell, const Place& start) {
  const bool is_later_message =
      access.block == earlier.block && step.machine.self.is_outbox(access.block);
  if (is_later_message && earlier.touch != Touch::Read &&
      step.block().outbox.is_fenced(earlier.when))
    return;
  const auto bytes = static_cast<uint16_t>(earlier.bytes & access.bytes);
  const auto conflict_for = [&](const Observer& observer) {
    const Conflict found = observer.look_at(earlier);
    const bool reads_flag = access.touch < Touch::Update && earlier.touch == Touch::UniformWrite;
    return found.gap != Gap::None && reads_flag && observer.knows_value(cell, bytes) ? Conflict()
                                                                                     : found;
  };
  const auto report = [&](Mask lanes, const Conflict& found) {
    throw KernelFault(step.code.source.loc(), "race on ", name_place(step, start + lowest(bytes)),
                      ": ", describe(access, lanes, step.machine), " follows ",
                      describe(earlier, found.earlier_lanes, step.machine), "; ",
                      explain(found.gap, earlier, access), step.machine.suspects);
  };

  for (const Timeline::View& view : step.warp.timeline.views()) {
    const Mask lanes = view.lanes & access.lanes;
    if (lanes == 0) continue;
    Observer observer{
        step.cluster(),        *view.clock, &step.warp, lanes, in_async_proxy(access.touch),
        start.owner == nullptr};
    const Conflict found = conflict_for(observer);
    if (found.gap == Gap::None) continue;
    if (!step.machine.program.has_fences) report(lanes, found);
    for (const int lane : Each(lanes)) {
      observer.lanes = only(lane);
      observer.news = {&view.clock->releases.news(),
                       &step.warp.timeline.history(lane).acquired.news()};
      if (const Conflict left = conflict_for(observer); left.gap != Gap::None)
        report(only(lane), left);
    }
  }
}

/// An update that directly follows a fence is part of that release, since whoever has seen it knows
/// of it.
Time time_of_signal(const WarpStep& step, const Access& update) {
  const Release& fence = step.warp.timeline.history(lowest(update.lanes)).last_fence;
  return fence.known && fence.time + 1 == update.when ? fence.time : update.when;
}

}  // namespace

Access access_by(const WarpStep& step, Touch touch) {
  return access_by(step, touch, step.warp.timeline.now());
}

Access access_by(const WarpStep& step, Touch touch, size_t when) {
  return {.lanes = step.lanes,
          .when = static_cast<uint32_t>(when),
          .block = step.block().id(),
          .step = static_cast<int32_t>(&step.code - step.machine.program.steps.data()),
          .bytes = 0,
          .warp = static_cast<uint8_t>(step.warp.index),
          .touch = touch};
}

void track(const WarpStep& step, const Access& whole, const Place& place, int64_t size,
           bool is_there) {
  if (!step.machine.config.sanitizes) return;
  const bool is_shared = place.owner != nullptr;
  const int64_t address =
      is_shared ? kSharedBase + place.offset : std::bit_cast<int64_t>(place.data);
  const int64_t start = address % Shadow::kCellBytes;
  Access access = whole;
  access.bytes = static_cast<uint16_t>(((1 << size) - 1) << start);
  if (place.is_symmetric() && step.code.source.as<Update>())
    access.when = time_of_signal(step, access);
  Shadow::Cell& cell = (is_shared              ? place.owner->shadow
                        : place.is_symmetric() ? step.machine.launch_history.shadow
                                               : step.machine.global_shadow)
                           .at(address);

  // Repeating a write changes nothing for those who came after it.
  const bool repeats =
      is_there &&
      std::ranges::any_of(cell,
                          [&](const Access& a) {
                            return a.touch == Touch::UniformWrite && !a.superseded &&
                                   a.bytes == access.bytes;
                          }) &&
      std::ranges::none_of(cell, [&](const Access& a) {
        return a.touch == Touch::Update && !a.superseded && (a.bytes & access.bytes) != 0;
      });
  for (const Access& earlier : cell) {
    if ((earlier.bytes & access.bytes) == 0) continue;
    if (!conflict(earlier.touch, access.touch) && !out_of_reach(step.machine, earlier, access))
      continue;
    if (earlier.superseded == repeats) check_order(step, access, earlier, cell, place + -start);
  }
  record(step, cell, access, repeats);
}

void check_left_alone(const ThreadBlock& block) {
  const Machine& machine = block.cluster.machine;
  const SharedClock known = block.exits.publish();
  block.shadow.for_each([&](const Access& access, int64_t cell) {
    if (access.block == block.id() && !in_async_proxy(access.touch)) return;
    const auto [gap, lanes] = Observer{block.cluster, *known}.look_at(access);
    if (gap == Gap::None) return;
    const Step& step = machine.program.steps[access.step];
    throw KernelFault(step.source.loc(), "block ", block.index, " exits while ",
                      name_shared(machine.program, step, cell + lowest(access.bytes)),
                      " is in use: it has not waited for ", describe(access, lanes, machine),
                      "; wait for it before the end of the kernel");
  });
}

}  // namespace tw::sim
