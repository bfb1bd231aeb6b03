#include "lower/gpu/schedule/producer.h"

#include <algorithm>
#include <bit>
#include <utility>

#include "analysis/linear.h"
#include "analysis/roles.h"
#include "analysis/slices.h"
#include "ir/traverse.h"
#include "lower/gpu/memory/gathers.h"
#include "lower/gpu/memory/tma.h"
#include "lower/gpu/schedule/roles.h"
#include "lower/gpu/schedule/waits.h"
#include "support/integer.h"

namespace tw {
namespace {

std::optional<Declined> obstacle_to_copy(const Copy& copy, const Facts& facts) {
  if (auto why = obstacle_to_tma(copy.source, facts)) return why;
  if (box_for(copy.destination, 1)) return std::nullopt;
  return because("the tile must be a vector or a matrix, in rows of a multiple of 16 bytes");
}

/// A producer's warpgroup keeps up with the tensor cores only while its addresses are simple.
std::optional<Declined> obstacle_to_gather(const Stmt& s, const Stmt& body, const GpuEnv& env) {
  if (!any_stmt(body, is_warpgroup_gemm) || env.communicates || s.as<Parallel>()->wish)
    return because("its rows come from computed places");
  bool divides = false;
  for_each_expr(s, [&](const Expr& e) {
    const auto* op = e.as<Binary>();
    const auto varies = [&](const Var& var) { return uses(e, var); };
    divides |= op && is_division(op->op) && std::ranges::any_of(s.as<Parallel>()->vars, varies) &&
               !std::has_single_bit(static_cast<uint64_t>(as_int(op->b).value_or(0)));
  });
  if (divides) return because("its rows come from places that take divisions to compute");
  return obstacle_to_cp_async(s, env);
}

bool rows_straddle(const LiveRange& range, int64_t unit) {
  const auto* copy = range.copy.as<Copy>();
  if (!copy || copy->source.rank() < 2 || !range.loop) return false;
  const Buffer& tensor = copy->source.buffer;
  const int64_t stride = as_int(tensor->strides[copy->source.axes.front()]).value_or(0);
  return stride % (unit / bytes(tensor->dtype)) != 0;
}

/// How often a copy's loop is known to make it, if its rows straddle the cache's sectors; else 0.
int64_t straddling_trips(const LiveRange& range) {
  constexpr int64_t kSectorBytes = 32;
  if (!rows_straddle(range, kSectorBytes)) return 0;
  return std::min<int64_t>(as_int(range.loop.as<For>()->extent).value_or(0), INT32_MAX);
}

/// The cluster's barrier counts a producer until it ends, so that must not depend on the barrier.
bool loads_after_cluster_barrier(const Stmt& body) {
  const std::vector<Stmt> stmts = statements(body);
  const auto first =
      std::ranges::find_if(stmts, [](const Stmt& s) { return any_stmt(s, is_cluster_barrier); });
  return any_stmt(block({first, stmts.end()}),
                  [](const Stmt& s) { return bool(tile_loaded_by(s)); });
}

/// Whether a test only cuts the grid short, at a place that is the same for all blocks.
bool ends_the_grid(const Expr& test, const ForwardSlice& by_block, const Kernel& kernel) {
  const auto* op = test.as<Binary>();
  if (!op || (op->op != BinaryOp::Lt && op->op != BinaryOp::Le) || !is_index_type(op->a.type()))
    return false;
  Linear room = Linear::of(op->b - op->a);
  room.terms.erase(kernel.blocks.back());
  return !room.overflowed && !by_block.reaches(room.expr());
}

std::optional<Declined> obstacle_to_producer(const Stmt& body, const GpuEnv& env) {
  if (!env.target.has_tma) return because(env.target.arch, " has no TMA");
  if (!env.options.tma) return because("TL_DISABLE_TMA_LOWER is set");
  if (!env.options.warp_specialization) return because("TL_DISABLE_WARP_SPECIALIZED is set");
  if (env.kernel.schedules_itself || !env.options.automatic_barriers)
    return because("the kernel schedules itself");
  // Foreign code may have barriers that count every thread, and takes no heed of shared registers.
  if (contains<Call>(body) || env.uses_library) return because("the kernel calls foreign code");
  if (contains(body, Opcode::GridSync)) return because("the kernel has a barrier for its grid");
  if (!env.kernel.cluster.empty() && loads_after_cluster_barrier(body))
    return because("a tile is loaded after a barrier of the cluster");
  if (env.has_partial_warp()) return because("the block's threads are not whole warps");
  if (env.threads() + producer_threads(env) > env.target.max_threads)
    return because("the block has no room for more threads");
  return std::nullopt;
}

}  // namespace

bool straddles_cache_lines(const LiveRange& range) { return rows_straddle(range, 128); }

bool gathers(const LiveRanges& produced) {
  return any_range(produced, std::mem_fn(&LiveRange::is_gathered));
}

Choice<EarlyLoads> loads_for_producer(const Stmt& body, const GpuEnv& env) {
  if (auto why = obstacle_to_producer(body, env)) return *why;
  EarlyLoads loads = find_live_ranges(body, env, Issuer::Producer, [&](const Stmt& s) {
    if (s.as<Copy>()) return obstacle_to_copy(*s.as<Copy>(), env.facts);
    return as_tma_gather(s, env.facts) ? std::nullopt : obstacle_to_gather(s, body, env);
  });
  for (auto& [tile, ranges] : loads.ranges) {
    for (LiveRange& range : ranges) range.by_tma = as_tma_gather(range.copy, env.facts);
  }
  // A pipe's barrier expects the same of every copy into a tile.
  std::erase_if(loads.ranges, [&](const auto& entry) {
    if (std::ranges::count_if(entry.second, &LiveRange::is_gathered) % entry.second.size() == 0)
      return false;
    loads.declined[entry.first] = because("'", entry.first->name, "' is both copied and gathered");
    return true;
  });
  // Threads that gather meet at a barrier in every iteration. Several blocks to an SM hide that
  // better than a producer of the other tiles does.
  const auto only_gathers = [&](const Stmt& s) {
    return s.as<Copy>() ? std::optional(Declined()) : obstacle_to_cp_async(s, env);
  };
  for (const auto& [tile, ranges] :
       find_live_ranges(body, env, Issuer::Threads, only_gathers).ranges) {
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

Choice<TileScheduling> choose_tile_scheduler(const Stmt& body, const LiveRanges& produced,
                                             const GpuEnv& env) {
  if (!env.options.persistence) return because("it is turned off");
  if (!env.kernel.cluster.empty()) return because("the kernel has a cluster of its own");
  if (env.kernel.splits > 1) return because("split-K gives each block a part of one tile");
  if (contains(body, Opcode::AwaitSignal))
    return because("a tile that waits must not keep others from starting");
  const ForwardSlice by_block(body, [&](const Expr& e) {
    return std::ranges::any_of(env.kernel.blocks,
                               [&](const Var& index) { return e.same_as(index); });
  });
  const auto differs = [&](const Expr& control) {
    return by_block.reaches(control) && !ends_the_grid(control, by_block, env.kernel);
  };
  if (!any_range(produced,
                 [&](const LiveRange& e) { return std::ranges::any_of(e.control, differs); }))
    return TileScheduling::Static;
  if (env.most_tiles() <= env.target.typical_sms) return because("every tile has an SM of its own");
  if (contains<WarpRole>(body) || gathers(produced))
    return because("the tiles differ, and the block's warps could not agree on the next");
  return TileScheduling::Dynamic;
}

Choice<Pairing> pair_blocks(const Stmt& body, const LiveRanges& produced, const GpuEnv& env) {
  constexpr int64_t kWorthAPair = 256 << 10;
  const Kernel& kernel = env.kernel;
  if (!env.options.multicast || !env.target.has_multicast)
    return because("it is turned off, or the target lacks it");
  if (env.most_tiles() <= env.target.typical_sms * 3 / 4)
    return because("the grid has too few tiles");
  Choice<Pairing> best =
      because("too little is read alike along any axis of the grid that is known to be even");
  const bool is_one_wave = env.most_tiles() <= env.target.typical_sms;
  int64_t most_saved = is_one_wave ? kWorthAPair - 1 : 0;
  for (int axis = 0; axis < std::ssize(kernel.grid); ++axis) {
    if (!env.facts.divides(2, kernel.grid[axis])) continue;
    const ForwardSlice along(body, [&](const Expr& e) { return e.same_as(kernel.blocks[axis]); });
    if (any_range(produced, [&](const LiveRange& e) { return along.reaches(e.control); })) continue;
    Pairing pairing{axis, produced};
    int64_t saved = 0;
    for (auto& [tile, ranges] : pairing.produced) {
      for (LiveRange& range : ranges) {
        const auto* copy = range.by_tma ? &range.by_tma->copy : range.copy.as<Copy>();
        range.is_multicast = copy && range.stages > 0 && !along.reaches(copy->source.origin) &&
                             !(range.by_tma && (range.by_tma->run > 0 ||
                                                along.reaches(range.by_tma->coordinates))) &&
                             box_for(copy->destination, 2);
        if (range.is_multicast)
          saved += tile.storage_bytes() * (is_one_wave ? straddling_trips(range) : 1);
      }
    }
    if (saved > most_saved) most_saved = saved, best = pairing;
  }
  return best;
}

}  // namespace tw
