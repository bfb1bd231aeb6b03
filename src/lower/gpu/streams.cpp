#include "lower/gpu/streams.h"

#include <algorithm>

#include "analysis/effects.h"
#include "analysis/teams.h"
#include "ir/traverse.h"
#include "lower/gpu/gathers.h"
#include "lower/gpu/tma.h"
#include "support/integer.h"
#include "target/instructions.h"

namespace tw {
namespace {

bool begin_and_end_together(const std::vector<Episode>& a, const std::vector<Episode>& b) {
  return std::ranges::equal(a, b, [](const Episode& x, const Episode& y) {
    return x.first_use.same_as(y.first_use) && x.last_use.same_as(y.last_use);
  });
}

template <class Test>
bool any_episode(const Episodes& episodes, Test test) {
  return std::ranges::any_of(
      episodes, [&](const auto& entry) { return std::ranges::any_of(entry.second, test); });
}

/// Whether the threads will start a pipelined gather. They then meet at a barrier in every turn,
/// and several blocks to a multiprocessor hide that better than a producer does.
bool gathers_ahead(const Stmt& body, const GpuContext& context) {
  const auto gathers = [&](const Stmt& s) {
    return s.as<Parallel>() && threads_can_start(s, context);
  };
  return any_episode(find_episodes(body, context, false, gathers),
                     [](const Episode& e) { return e.stages > 1; });
}

/// How often a copy's loop is known to make it, if its rows straddle the cache's sectors; else 0.
int64_t straddling_trips(const Episode& episode) {
  constexpr int64_t kSectorBytes = 32;
  const Region& source = episode.op().source;
  if (source.rank() < 2 || !episode.loop) return 0;
  const int64_t stride = as_int(source.buffer->strides[source.axes.front()]).value_or(0);
  if (stride % (kSectorBytes / bytes(source.buffer->dtype)) == 0) return 0;
  return std::min<int64_t>(as_int(episode.loop.as<For>()->extent).value_or(0), INT32_MAX);
}

/// Pairs blocks along the axis that saves the most traffic. That is safe only if no block is left
/// without a partner. It pays if blocks take several tiles each; with one each, only if they nearly
/// fill the chip and many of the bytes saved are of the kind that the cache is slow to give.
void pair_blocks(Streams& streams, const Stmt& body, const GpuContext& context) {
  constexpr int64_t kWorthAPair = 256 << 10;
  const Kernel& kernel = context.kernel;
  if (context.most_tiles() <= context.target.typical_sms * 3 / 4) return;
  const bool is_one_wave = context.most_tiles() <= context.target.typical_sms;

  int64_t best = is_one_wave ? kWorthAPair - 1 : 0;
  for (int axis = 0; axis < std::ssize(kernel.grid); ++axis) {
    if (!context.facts.divides(2, kernel.grid[axis])) continue;
    const Taint along(body, kernel.blocks[axis]);
    std::set<const void*> shared;
    int64_t saved = 0;
    for (const auto& [tile, episodes] : streams.episodes) {
      for (const Episode& episode : episodes) {
        const Copy& copy = episode.op();
        if (episode.stages == 0 || along.reaches(copy.source.origin) ||
            !box_for(copy.destination, 2))
          continue;
        shared.insert(episode.copy.id());
        saved += tile.storage_bytes() * (is_one_wave ? straddling_trips(episode) : 1);
      }
    }
    if (saved > best) {
      best = saved;
      streams.paired_axis = axis;
      streams.multicast = shared;
    }
  }
}

}  // namespace

int producer_threads(const GpuContext& context) {
  const int group = kWarpgroupWarps * context.target.warp_size;
  return context.target.has_wgmma && context.threads() % group == 0 ? group
                                                                    : context.target.warp_size;
}

bool may_have_producer(const Stmt& body, const GpuContext& context) {
  // Foreign code may have barriers that count every thread, and takes no heed of shared registers.
  const bool owns_its_block = is_scheduled_by_hand(body) || !context.options.automatic_barriers ||
                              contains<Call>(body) || context.uses_library ||
                              contains(body, Opcode::GridSync);
  return !owns_its_block && context.can_use_tma() && context.options.warp_specialization &&
         context.threads() + producer_threads(context) <= context.target.max_threads &&
         !gathers_ahead(body, context);
}

Streams find_streams(const Stmt& body, const GpuContext& context, int most_stages,
                     bool may_persist) {
  Streams streams;
  streams.episodes = find_episodes(body, context, false, [&](const Stmt& s) {
    const auto* copy = s.as<Copy>();
    return copy && tma_can_address(copy->source, context.facts) && box_for(copy->destination, 1);
  });
  if (!any_episode(streams.episodes, [](const Episode& episode) { return episode.stages > 0; }))
    return {};

  for (const auto& entry : streams.episodes) {
    const auto ring = std::ranges::find_if(streams.rings, [&](const Ring& r) {
      return begin_and_end_together(streams.episodes.at(r.tiles.front()), entry.second);
    });
    if (ring == streams.rings.end()) {
      streams.rings.push_back({{entry.first}, depth_of(entry.second, most_stages)});
    } else {
      ring->tiles.push_back(entry.first);
    }
  }

  const Taint by_block(body, [&](const Expr& e) {
    return std::ranges::any_of(context.kernel.blocks,
                               [&](const Var& index) { return e.same_as(index); });
  });
  // A tile that waits must not keep others from starting.
  if (!may_persist || !context.options.persistence || context.splits > 1 ||
      contains(body, Opcode::AwaitSignal))
    return streams;
  if (!any_episode(streams.episodes,
                   [&](const Episode& e) { return by_block.reaches(e.control); })) {
    streams.dealing = Dealing::InTurn;
    if (context.options.multicast && context.target.has_multicast)
      pair_blocks(streams, body, context);
  } else if (context.most_tiles() > context.target.typical_sms && !contains<Team>(body)) {
    streams.dealing = Dealing::OnDemand;
  }

  return streams;
}

}  // namespace tw
