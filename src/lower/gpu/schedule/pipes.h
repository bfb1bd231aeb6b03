#pragma once

#include "lower/gpu/schedule/live_ranges.h"
#include "lower/gpu/schedule/roles.h"

namespace tw {

/// Tiles that a producer fills ahead of their use, in a ring of `depth` slots. Their live ranges
/// begin and end together, so one pair of barriers per slot serves them all.
struct Pipe {
  std::vector<Buffer> tiles;
  int depth = 1;
};

/// Which copies a producer makes, and how blocks cooperate on them.
struct Pipes {
  LiveRanges ranges;
  std::map<Buffer, Declined> declined;  ///< The tiles that it leaves to the consumers.
  std::vector<Pipe> all;

  TileScheduling scheduling = TileScheduling::OneEach;
  Declined why_one_each;

  /// Clusters of two along this grid axis share the `multicast` copies: those whose source does not
  /// depend on it.
  std::optional<int> paired_axis;
  std::set<const void*> multicast;
  Declined why_unpaired;

  /// Whether the kernel has no producer.
  bool empty() const { return all.empty(); }
  bool persistent() const { return scheduling != TileScheduling::OneEach; }
  int cluster() const { return paired_axis ? 2 : 1; }

  /// Whether all the producer's threads gather some tile by cp.async. TMA needs only one of them.
  bool gathers() const;
};

std::optional<Declined> obstacle_to_producer(const Stmt& body, const GpuContext& context);

/// A kernel that may have a producer gets one if that can make a copy within a pipelined loop.
Choice<EarlyLoads> loads_for_producer(const Stmt& body, const GpuContext& context);

Pipes plan_pipes(const Stmt& body, const EarlyLoads& loads, const GpuContext& context,
                 int most_stages, bool may_persist);

}  // namespace tw
