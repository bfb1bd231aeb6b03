#pragma once

#include "lower/gpu/schedule/live_ranges.h"

/// What a producer could do for a kernel.
namespace tw {

/// The copies that it can make. It is worth having only if one is within a pipelined loop.
Choice<EarlyLoads> loads_for_producer(const Stmt& body, const GpuEnv& env);

/// Whether all its threads gather some tile by cp.async. TMA needs only one of them.
bool gathers(const LiveRanges& produced);

/// Whether a loop copies rows that are known not to start lines of L2, which is slow to give them.
bool straddles_cache_lines(const LiveRange& range);

/// How persistent blocks would get their tiles.
Choice<TileScheduling> choose_tile_scheduler(const Stmt& body, const LiveRanges& produced,
                                             const GpuEnv& env);

/// Clusters of two along an axis of the grid, which share the copies that do not depend on it.
struct Pairing {
  int axis;
  LiveRanges produced;  ///< With those copies marked.
};

/// Pairs blocks along the axis that saves the most traffic. That is safe only if no block is left
/// without a partner. It pays if blocks take several tiles each; with one each, only if they nearly
/// fill the chip and many of the bytes saved are of the kind that the cache is slow to give.
Choice<Pairing> pair_blocks(const Stmt& body, const LiveRanges& produced, const GpuEnv& env);

}  // namespace tw
