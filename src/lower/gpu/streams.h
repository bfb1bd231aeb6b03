#pragma once

#include "lower/gpu/episodes.h"

namespace tw {

/// Tiles that the copy engine fills ahead of their use, in a ring of `depth` slots. Their episodes
/// begin and end together, so one pair of barriers per slot serves them all.
struct Ring {
  std::vector<Buffer> tiles;
  int depth = 1;
};

/// How the tiles of the grid come to blocks. A block that lasts for several has a producer that
/// runs ahead into the next.
enum class Dealing : uint8_t {
  OneEach,
  InTurn,    ///< For tiles that all make the same copies, but for their places.
  OnDemand,  ///< For the others: a block takes the next tile when its producer is free.
};

/// Which copies a producer makes, and how blocks cooperate on them.
struct Streams {
  Episodes episodes;
  std::vector<Ring> rings;  ///< Empty if the kernel is to have no producer.

  Dealing dealing = Dealing::OneEach;

  /// Pairs of blocks along this grid axis form clusters, and share the `multicast` copies: those
  /// whose source does not depend on it.
  std::optional<int> paired_axis;
  std::set<const void*> multicast;

  bool persistent() const { return dealing != Dealing::OneEach; }
  int cluster() const { return paired_axis ? 2 : 1; }
};

bool may_have_producer(const Stmt& body, const GpuContext& context);

/// A kernel that may gets a producer if the engine can make a copy within a pipelined loop.
Streams find_streams(const Stmt& body, const GpuContext& context, int most_stages,
                     bool may_persist);

/// How many threads the producer adds: a warpgroup where that lets it give its registers away.
int producer_threads(const GpuContext& context);

}  // namespace tw
