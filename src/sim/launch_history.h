#pragma once

#include <deque>
#include <unordered_map>

#include "sim/releases.h"
#include "sim/shadow.h"
#include "support/error.h"

namespace tw::sim {

/// What has been released by atomic writes, by the host address of the element.
using Postings = std::unordered_map<const std::byte*, Releases>;

/// What is remembered of a launch, so that its accesses can be judged after it has ended.
///
/// An Access names a block by a number that is unique among launches. The messages that a block
/// sends count as another, which is a cluster by itself and has an agent for each message.
struct Launched {
  int first = 0;
  int blocks, cluster, threads;
  std::vector<SourceLoc> lines;  ///< Of its steps.
  int rank = -1;                 ///< If it is part of a world,
  Time ordinal = 0;              ///< and how many launches that rank had made before.

  int outbox_of(int index) const { return first + blocks + index; }
  bool is_outbox(int block) const { return block >= first + blocks; }
  int index_of(int block) const { return (block - first) % blocks; }
  int end() const { return first + 2 * blocks; }

  /// Stands for a cluster whose only agent counts the launches that a rank has finished.
  static int past_of(int rank) { return -1 - rank; }
};

/// What the launches of a world's ranks share. A launch outside any world has its own.
struct LaunchHistory {
  std::deque<Launched> launches;
  Releases::Arena releases;
  uint64_t changes = 0;  ///< Counts what could end another thread's spinning.

  // Of symmetric memory.
  Shadow shadow;
  Postings posted;
};

}  // namespace tw::sim
