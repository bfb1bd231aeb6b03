#pragma once

#include "graph/nest.h"
#include "ops/call.h"

/// How the points of a nest are shared among blocks, steps and lanes.
namespace tilewright::graph {

/// A walk through some axes. The inner ones are taken as one, a tile of it in each step.
struct Walk {
  Terms outer{}, inner{};
  int tile = 1;

  auto operator<=>(const Walk&) const = default;

  Term length() const;
  Term chunks() const { return (length() + (tile - 1)) / tile; }
  Term steps() const;
};

/// Lanes throughout which some tests of their index do not change.
struct Run {
  int first, end;
  std::vector<std::pair<Term, bool>> tests{};

  auto operator<=>(const Run&) const = default;
};

/// A block takes some steps along the rows. If axes are reduced, they are the columns, and it goes
/// through all of those. Otherwise it takes one step along them.
struct NestTiling {
  bool is_gpu;
  Walk rows{}, columns{};
  bool is_across = false;  ///< Neighbouring lanes have different rows.
  int repeats = 1;         ///< A block's steps along the rows.
  int threads = 1;
  bool holds = false;       ///< What several sweeps through the columns use is computed just once.
  std::vector<Run> runs{};  ///< If there are any, each is a vector loop of its own.

  auto operator<=>(const NestTiling&) const = default;
};

NestTiling tiling_for(const Nest& nest, const ops::Processor& processor, const Sizes& sizes);

/// Into how many parts its folds should be cut, to keep the machine busy and long sums accurate.
int64_t parts_for(const Nest& nest, const ops::Processor& processor, const Sizes& sizes);

}  // namespace tilewright::graph
