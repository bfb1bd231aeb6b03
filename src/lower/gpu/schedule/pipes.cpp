#include "lower/gpu/schedule/pipes.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "analysis/slices.h"
#include "analysis/teams.h"
#include "ir/traverse.h"
#include "lower/gpu/gathers.h"
#include "lower/gpu/schedule/waits.h"
#include "lower/gpu/tma.h"
#include "support/integer.h"

namespace tw {
namespace {

bool begin_and_end_together(const std::vector<LiveRange>& a, const std::vector<LiveRange>& b) {
  return std::ranges::equal(a, b, [](const LiveRange& x, const LiveRange& y) {
    return x.first_use.same_as(y.first_use) && x.last_use.same_as(y.last_use);
  });
}

template <class Test>
bool any_range(const LiveRanges& ranges, Test test) {
  return std::ranges::any_of(
      ranges, [&](const auto& entry) { return std::ranges::any_of(entry.second, test); });
}

std::optional<Declined> obstacle_to_copy(const Copy& copy, const Facts& facts) {
  if (auto why = obstacle_to_tma(copy.source, facts)) return why;
  if (box_for(copy.destination, 1)) return std::nullopt;
  return because("the tile must be a vector or a matrix, in rows of a multiple of 16 bytes");
}

/// A producer's warpgroup keeps up with the tensor cores only while its addresses are simple.
std::optional<Declined> obstacle_to_gather(const Stmt& s, const Stmt& body,
                                           const GpuContext& context) {
  if (!any_stmt(body, is_warpgroup_gemm) || context.communicates || s.as<Parallel>()->wish)
    return because("its rows come from computed places");
  bool divides = false;
  for_each_expr(s, [&](const Expr& e) {
    const auto* op = e.as<Binary>();
    divides |= op && is_division(op->op) &&
               !std::has_single_bit(static_cast<uint64_t>(as_int(op->b).value_or(0)));
  });
  if (divides) return because("its rows come from places that take divisions to compute");
  return obstacle_to_cp_async(s, context);
}

/// How often a copy's loop is known to make it, if its rows straddle the cache's sectors; else 0.
int64_t straddling_trips(const LiveRange& range) {
  constexpr int64_t kSectorBytes = 32;
  const Region& source = range.copy.as<Copy>()->source;
  if (source.rank() < 2 || !range.loop) return 0;
  const int64_t stride = as_int(source.buffer->strides[source.axes.front()]).value_or(0);
  if (stride % (kSectorBytes / bytes(source.buffer->dtype)) == 0) return 0;
  return std::min<int64_t>(as_int(range.loop.as<For>()->extent).value_or(0), INT32_MAX);
}

/// Pairs blocks along the axis that saves the most traffic. That is safe only if no block is left
/// without a partner. It pays if blocks take several tiles each; with one each, only if they nearly
/// fill the chip and many of the bytes saved are of the kind that the cache is slow to give.
void pair_blocks(Pipes& pipes, const Stmt& body, const GpuContext& context) {
  constexpr int64_t kWorthAPair = 256 << 10;
  const Kernel& kernel = context.kernel;
  pipes.why_unpaired = because("the grid has too few tiles");
  if (context.most_tiles() <= context.target.typical_sms * 3 / 4) return;
  pipes.why_unpaired =
      because("too little is read alike along any axis of the grid that is known to be even");
  const bool is_one_wave = context.most_tiles() <= context.target.typical_sms;

  int64_t best = is_one_wave ? kWorthAPair - 1 : 0;
  for (int axis = 0; axis < std::ssize(kernel.grid); ++axis) {
    if (!context.facts.divides(2, kernel.grid[axis])) continue;
    const ForwardSlice along(body, [&](const Expr& e) { return e.same_as(kernel.blocks[axis]); });
    std::set<const void*> shared;
    int64_t saved = 0;
    for (const auto& [tile, ranges] : pipes.ranges) {
      for (const LiveRange& range : ranges) {
        const auto* copy = range.copy.as<Copy>();
        if (!copy || range.stages == 0 || along.reaches(copy->source.origin) ||
            !box_for(copy->destination, 2))
          continue;
        shared.insert(range.copy.id());
        saved += tile.storage_bytes() * (is_one_wave ? straddling_trips(range) : 1);
      }
    }
    if (saved > best) {
      best = saved;
      pipes.paired_axis = axis;
      pipes.multicast = shared;
    }
  }
}

std::optional<Declined> obstacle_to_persistence(const Stmt& body, const Pipes& pipes,
                                                bool are_alike, const GpuContext& context) {
  if (!context.options.persistence) return because("it is turned off");
  if (context.splits > 1) return because("split-K gives each block a part of one tile");
  if (contains(body, Opcode::AwaitSignal))
    return because("a tile that waits must not keep others from starting");
  if (are_alike) return std::nullopt;
  if (context.most_tiles() <= context.target.typical_sms)
    return because("every tile has an SM of its own");
  if (contains<Team>(body) || pipes.gathers())
    return because("the tiles differ, and the block's warps could not agree on the next");
  return std::nullopt;
}

}  // namespace

std::optional<Declined> obstacle_to_producer(const Stmt& body, const GpuContext& context) {
  if (!context.target.has_tma) return because(context.target.arch, " has no TMA");
  if (!context.options.tma) return because("TL_DISABLE_TMA_LOWER is set");
  if (!context.options.warp_specialization) return because("TL_DISABLE_WARP_SPECIALIZED is set");
  if (is_scheduled_by_hand(body) || !context.options.automatic_barriers)
    return because("the kernel schedules itself");
  // Foreign code may have barriers that count every thread, and takes no heed of shared registers.
  if (contains<Call>(body) || context.uses_library) return because("the kernel calls foreign code");
  if (contains(body, Opcode::GridSync)) return because("the kernel has a barrier for its grid");
  if (context.has_partial_warp()) return because("the block's threads are not whole warps");
  if (context.threads() + producer_threads(context) > context.target.max_threads)
    return because("the block has no room for more threads");
  return std::nullopt;
}

bool Pipes::gathers() const {
  return any_range(ranges, [](const LiveRange& range) { return !range.copy.as<Copy>(); });
}

Choice<EarlyLoads> loads_for_producer(const Stmt& body, const GpuContext& context) {
  EarlyLoads loads = find_live_ranges(body, context, Issuer::Producer, [&](const Stmt& s) {
    return s.as<Copy>() ? obstacle_to_copy(*s.as<Copy>(), context.facts)
                        : obstacle_to_gather(s, body, context);
  });
  // A pipe's barrier expects the same of every copy into a tile.
  std::erase_if(loads.ranges, [&](const auto& entry) {
    const auto kind = [](const LiveRange& range) { return range.copy.kind(); };
    if (std::ranges::count(entry.second, kind(entry.second.front()), kind) ==
        std::ssize(entry.second))
      return false;
    loads.declined[entry.first] = because("'", entry.first->name, "' is both copied and gathered");
    return true;
  });
  // Threads that gather meet at a barrier in every iteration. Several blocks to an SM hide that
  // better than a producer of the other tiles does.
  const auto gathers = [&](const Stmt& s) {
    return s.as<Copy>() ? std::optional(Declined()) : obstacle_to_cp_async(s, context);
  };
  for (const auto& [tile, ranges] :
       find_live_ranges(body, context, Issuer::Threads, gathers).ranges) {
    if (!loads.ranges.contains(tile) && depth_of(ranges, 2) > 1)
      return because("the threads gather '", tile->name, "' themselves, as ",
                     loads.declined.at(tile).reason);
  }
  if (!any_range(loads.ranges, [](const LiveRange& range) { return range.stages > 0; })) {
    for (const auto& entry : std::exchange(loads.ranges, {}))
      loads.declined[entry.first] =
          because("no loop asks for stages; use T.Pipelined(n, num_stages=3)");
  }
  return loads;
}

Pipes plan_pipes(const Stmt& body, const EarlyLoads& loads, const GpuContext& context,
                 int most_stages, bool may_persist) {
  Pipes pipes;
  pipes.ranges = loads.ranges;
  pipes.declined = loads.declined;
  if (pipes.ranges.empty()) return pipes;
  for (const auto& entry : pipes.ranges) {
    const auto pipe = std::ranges::find_if(pipes.all, [&](const Pipe& r) {
      return begin_and_end_together(pipes.ranges.at(r.tiles.front()), entry.second);
    });
    if (pipe == pipes.all.end()) {
      pipes.all.push_back({{entry.first}, depth_of(entry.second, most_stages)});
    } else {
      pipe->tiles.push_back(entry.first);
    }
  }

  const ForwardSlice by_block(body, [&](const Expr& e) {
    return std::ranges::any_of(context.kernel.blocks,
                               [&](const Var& index) { return e.same_as(index); });
  });
  const bool are_alike =
      !any_range(pipes.ranges, [&](const LiveRange& e) { return by_block.reaches(e.control); });
  if (const auto why = obstacle_to_persistence(body, pipes, are_alike, context);
      why || !may_persist) {
    pipes.why_one_each = why.value_or(because("other tiles need the stages' shared memory"));
  } else if (!are_alike) {
    pipes.scheduling = TileScheduling::Dynamic;
    pipes.why_unpaired = because("the tiles make different numbers of copies");
  } else {
    pipes.scheduling = TileScheduling::Static;
    pipes.why_unpaired = because("it is turned off, or the target lacks it");
    if (context.options.multicast && context.target.has_multicast)
      pair_blocks(pipes, body, context);
  }
  return pipes;
}

}  // namespace tw
