#pragma once

#include <optional>

#include "lower/gpu/schedule/live_ranges.h"
#include "lower/place.h"

namespace tw {

/// Who makes a kernel's copies, how far ahead, and into what memory. It is made by the planner,
/// and written out by the expander.
struct Schedule {
  /// Tiles whose live ranges begin and end together, so that one Pipe serves them all.
  struct Group {
    std::vector<Buffer> tiles;
    Buffer barriers;
  };

  int stages = 1;  ///< The most that any loop gets.
  LiveRanges by_producer{}, by_threads{};
  BufferMap versions{};  ///< For each of those tiles, the slots that stand in for it.
  std::vector<Group> groups{};
  /// The barriers of a pipe the other way round, with nothing in its slot. It holds the producer at
  /// each Observe until the consumers have been there.
  Buffer gate{};

  TileScheduling scheduling = TileScheduling::OneEach;
  std::optional<int> paired_axis{};
  Buffer mailbox{};  ///< As in a TileLoop.

  Placement placement{};

  bool has_producer() const { return !by_producer.empty(); }
  bool is_persistent() const { return scheduling != TileScheduling::OneEach; }
  int depth_of(const Buffer& tile) const {
    return static_cast<int>(versions.at(tile).static_shape().front());
  }
};

}  // namespace tw
