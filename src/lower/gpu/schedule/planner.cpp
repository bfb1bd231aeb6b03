#include "lower/gpu/schedule/planner.h"

#include <algorithm>

#include "ir/traverse.h"
#include "lower/block_order.h"
#include "lower/gpu/memory/bulk_stores.h"
#include "lower/gpu/memory/registers.h"
#include "lower/gpu/memory/spill.h"
#include "lower/gpu/schedule/async_copies.h"
#include "lower/gpu/schedule/expander.h"
#include "lower/gpu/schedule/hand_scheduling.h"
#include "lower/gpu/schedule/producer.h"
#include "lower/gpu/thread/tile_scheduler.h"

namespace tw {
namespace {

/// Where the number is left to us. More than the most gained nothing on an H100.
constexpr int kUsualStages = 4, kMostStages = 8;

bool begin_and_end_together(const std::vector<LiveRange>& a, const std::vector<LiveRange>& b) {
  return std::ranges::equal(a, b, [](const LiveRange& x, const LiveRange& y) {
    return x.first_use.same_as(y.first_use) && x.last_use.same_as(y.last_use);
  });
}

bool is_pipelined(const std::vector<LiveRange>& ranges) {
  return std::ranges::any_of(ranges, [](const LiveRange& range) { return range.stages > 0; });
}

Buffer barriers_for(int depth) {
  return Buffer(BufferInfo{.name = "pipe",
                           .dtype = DType::U64,
                           .scope = Scope::Shared,
                           .shape = {i32(2), i32(depth)},
                           .unguarded = true});
}

/// Finds out once what is legal, and then sizes candidates up without rewriting anything.
class Planner {
 public:
  Planner(const Stmt& body, const GpuEnv& env)
      : body_(body),
        env_(env),
        producer_(loads_for_producer(body, env)),
        threads_(loads_for_threads(body, env)),
        lasting_(tiles_in_unknown_use(body, env)) {
    if (!producer_ || producer_->ranges.empty()) return;
    produced_ = producer_->ranges;
    scheduling_ = choose_tile_scheduler(body, produced_, env);
    if (scheduling_ && *scheduling_ == TileScheduling::Static)
      pairing_ = pair_blocks(body, produced_, env);
  }

  Schedule best(Report& report) const {
    int asked = 1;
    for_each<For>(body_, [&](const For& loop) { asked = std::max(asked, loop.stages); });
    const int wanted = asked == For::kAnyStages ? stages_that_pay() : asked;
    for (int stages = wanted; stages > 0; --stages) {
      for (const bool persists : {true, false}) {
        const Schedule schedule = candidate({stages, persists});
        if (!fits(schedule)) continue;
        if (stages < wanted && asked == wanted) {
          report.remark(env_.loc, "the pipeline has ", stages, " of the ", wanted,
                        " stages asked for, because more do not fit in ",
                        env_.target.shared_bytes_per_block, " bytes of shared memory");
        }
        return has_room_to_double(schedule) ? candidate({stages, true, 2}) : schedule;
      }
    }
    // Without a producer there are no barriers to store, and no tile is alive before its copy.
    report.remark(env_.loc, "copies do not run ahead, because shared memory is full");
    return {.placement = place_plainly(body_, env_)};
  }

  Demand demand_of(const Schedule& schedule) const {
    return {schedule.has_producer(), gathers(schedule.by_producer),
            Demand::of(body_).fragment_registers, schedule.placement.bytes};
  }

  void explain(const Schedule& schedule, Report& report) const {
    std::set<std::pair<Buffer, int>> seen;
    for_each<For>(body_, [&](const For& loop) {
      const Stmt unstarted =
          rewrite<Async>(loop.body, [](const Async&, const Stmt&) { return Stmt(); });
      for_each_stmt(unstarted, [&](const Stmt& s) {
        const Buffer tile = tile_loaded_by(s);
        if (tile && seen.emplace(tile, s.loc().line()).second) explain_load(s, schedule, report);
      });
    });
    const SourceLoc& loc = env_.loc;
    if (seen.empty()) return;
    if (!schedule.has_producer()) {
      return report.decline(loc, "warp specialization",
                            !producer_ ? producer_.why()
                            : produced_.empty()
                                ? because("a producer could make no copy of a pipelined loop")
                                : because("shared memory is full"));
    }
    report.take(loc, "warp specialization", "a producer loads the tiles");
    if (!schedule.is_persistent()) {
      return report.decline(
          loc, "persistent blocks",
          scheduling_ ? because("other tiles need the stages' shared memory") : scheduling_.why());
    }
    report.take(loc, "persistent blocks", "the tile scheduler is ",
                schedule.scheduling == TileScheduling::Static ? "static" : "dynamic");
    if (!pairing_) return report.decline(loc, "multicast", pairing_.why());
    report.take(loc, "multicast", "clusters of two along axis ", pairing_->axis, " of the grid");
  }

 private:
  struct Request {
    int stages;
    bool persists;
    int slots_outside_loops = 1;
  };

  Schedule candidate(const Request& request) const {
    Schedule schedule{.stages = request.stages, .by_producer = produced_};
    if (request.persists && scheduling_) {
      schedule.scheduling = *scheduling_;
      if (*scheduling_ == TileScheduling::Dynamic) schedule.mailbox = make_mailbox();
      if (pairing_)
        schedule.paired_axis = pairing_->axis, schedule.by_producer = pairing_->produced;
    }
    for (const auto& entry : produced_) {
      const int depth = is_pipelined(entry.second) ? depth_of(entry.second, request.stages)
                                                   : request.slots_outside_loops;
      schedule.versions[entry.first] = versioned(entry.first, depth);
      auto group = std::ranges::find_if(schedule.groups, [&](const Schedule::Group& other) {
        return begin_and_end_together(produced_.at(other.tiles.front()), entry.second);
      });
      if (group == schedule.groups.end())
        group = schedule.groups.insert(group, {{}, barriers_for(depth)});
      group->tiles.push_back(entry.first);
    }
    if (schedule.has_producer() && contains(body_, Opcode::Observe))
      schedule.gate = barriers_for(1);
    for (const auto& [tile, ranges] : threads_.ranges) {
      if (request.stages < 2 || produced_.contains(tile)) continue;
      schedule.by_threads[tile] = ranges;
      schedule.versions[tile] = versioned(tile, depth_of(ranges, request.stages));
    }
    schedule.placement = place_shared(lifetimes_under(schedule));
    return schedule;
  }

  Lifetimes lifetimes_under(const Schedule& schedule) const {
    std::set<Buffer> early;
    for (const auto& [tile, slots] : schedule.versions) early.insert(tile);
    Lifetimes lifetimes = lifetimes_in(body_, lasting_, early);
    for (const auto& [tile, slots] : schedule.versions) {
      Lifetime& lifetime = lifetimes[slots] = lifetimes.extract(tile).mapped();
      if (!schedule.by_producer.contains(tile)) continue;
      // A producer starts at once, and may go on to the next tile of the grid.
      lifetime = schedule.is_persistent() ? Lifetime::always() : Lifetime{0, lifetime.last};
    }
    for (const Schedule::Group& group : schedule.groups)
      lifetimes[group.barriers] = Lifetime::always();
    for (const Buffer& buffer : {schedule.gate, schedule.mailbox}) {
      if (buffer) lifetimes[buffer] = Lifetime::always();
    }
    return lifetimes;
  }

  bool fits(const Schedule& schedule) const {
    return schedule.placement.bytes <= env_.target.shared_bytes_per_block;
  }

  /// Of one slot for each of the producer's tiles, of those within pipelined loops or the others.
  int64_t slot_bytes(bool within_loops) const {
    int64_t total = 0;
    for (const auto& [tile, ranges] : produced_)
      total += is_pipelined(ranges) == within_loops ? versioned(tile, 1).storage_bytes() : 0;
    return total;
  }

  /// What is left for more slots once the results are staged, without costing any block its place.
  int64_t spare_bytes(const Schedule& schedule, bool is_alone) const {
    const Demand demand = demand_of(schedule);
    return shared_budget(demand, is_alone ? 1 : blocks_per_sm(demand, env_), env_) -
           schedule.placement.bytes - staging_bytes(body_, env_) - kSharedSlack;
  }

  /// A block that has an SM to itself has only its stages to hide the latency of memory.
  int stages_that_pay() const {
    const Schedule usual = candidate({kUsualStages, true});
    if (!fits(usual) || slot_bytes(true) == 0) return kUsualStages;
    const bool is_alone = env_.most_tiles() * env_.kernel.splits <= env_.target.typical_sms;
    const int64_t more = spare_bytes(usual, is_alone) / slot_bytes(true);
    return static_cast<int>(std::clamp<int64_t>(kUsualStages + more, kUsualStages, kMostStages));
  }

  /// In a persistent block, what a tile loads once should have a second slot, so that the next
  /// tile's can be there in time.
  bool has_room_to_double(const Schedule& schedule) const {
    return schedule.is_persistent() && slot_bytes(false) > 0 &&
           slot_bytes(false) <= spare_bytes(schedule, false);
  }

  void explain_load(const Stmt& s, const Schedule& schedule, Report& report) const {
    const Buffer tile = tile_loaded_by(s);
    const auto take = [&](std::string_view feature) {
      const int depth = schedule.depth_of(tile);
      report.take(s.loc(), feature, "'", tile->name, "' has ", depth,
                  depth == 1 ? " stage" : " stages");
    };
    const auto decline = [&](std::string_view feature, const EarlyLoads& loads) {
      report.decline(s.loc(), feature,
                     loads.declined.contains(tile)
                         ? loads.declined.at(tile)
                         : because("shared memory has no room for a second stage"));
    };
    const std::string_view bulk =
        s.as<Copy>() || as_tma_gather(s, env_.facts) ? "TMA" : "gather by the producer";
    if (schedule.by_producer.contains(tile)) return take(bulk);
    if (producer_) decline(bulk, *producer_);
    schedule.by_threads.contains(tile) ? take("cp.async") : decline("cp.async", threads_);
  }

  const Stmt& body_;
  const GpuEnv& env_;
  Choice<EarlyLoads> producer_;
  EarlyLoads threads_;
  std::set<Buffer> lasting_;
  LiveRanges produced_;
  Choice<TileScheduling> scheduling_ = Declined{};
  Choice<Pairing> pairing_ = because("the tiles make different numbers of copies");
};

}  // namespace

Kernel schedule(Kernel kernel, const GpuEnv& env, Report& report) {
  const Stmt& body = env.kernel.body;
  const Planner planner(body, env);
  const Schedule best = planner.best(report);
  if (env.options.explains) planner.explain(best, report);
  kernel.blocks_per_sm = blocks_per_sm(planner.demand_of(best), env);
  const int concurrent = env.target.typical_sms * std::max(kernel.blocks_per_sm, 1);
  const TileOrder order =
      choose_tile_order(kernel, body, concurrent, best.paired_axis.value_or(-1));
  kernel.body = expand_schedule(body, best, order, env);
  return kernel;
}

}  // namespace tw
