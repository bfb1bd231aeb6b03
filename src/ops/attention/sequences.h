#pragma once

#include "ops/call.h"
#include "ops/parameters.h"

/// Sequences that lie end to end, and the plan that shares their rows out in tiles.
namespace tilewright::ops {

/// Where a block works. Its tile is of its own rows, which meet all the other rows.
struct TilePlace {
  static constexpr int kFields = 6;

  Value sequence;
  Value first;  ///< The tile's first row, within its sequence.
  Value start, length, other_start;
  Value other_length;  ///< Negative if the starts are wrong, and every result is to be NaN.

  static TilePlace planned(const Buffer& Plan, const Value& tile);
};

/// The next parameter.
Buffer declare_plan(Builder& b);

/// The queries of all sequences, or their keys.
struct Side {
  std::string name;
  Tensor starts;
  int64_t rows;
};

/// A TilePlace for each tile. If it `descends`, a sequence's last tiles come first. Without another
/// side, the other length is 1 in a sequence and 0 outside.
Tensor plan_tiles(Call& call, const Side& own, const std::optional<Side>& other, int tile,
                  bool descends);

/// Clears a neighbour's rows of some tiles: they may be NaN, which no weight of zero would hide.
void clear_from(Builder& b, const Value& rows, const std::vector<Buffer>& tiles);

/// A shared tile, or its copy in a wider dtype.
Buffer in_dtype(Builder& b, const Buffer& tile, DType dtype);

}  // namespace tilewright::ops
