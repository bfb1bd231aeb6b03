#pragma once

#include "ops/attention/score_arguments.h"
#include "ops/attention/tiles.h"

/// Which tiles of scores are empty, and which are full, where a mask is not linear.
///
/// One pass evaluates the mask, and leaves two bits for each cell of 64 x 64 scores. From those,
/// each tile of queries gets a list of the tiles of keys that it sees; or the reverse.
namespace tilewright::ops {

/// The next parameter: (sequences, heads, tiles, 1 + others). A length comes first. Sequences and
/// heads that are alike share their lists.
Buffer declare_lists(Builder& b);

/// A block's list.
class TileList {
 public:
  TileList(const Buffer& Lists, const Value& sequence, const Value& head, const Value& tile);

  Value length() const;

  /// A tile's number, and whether any of its scores is hidden or lies outside.
  std::pair<Value, Value> at(const Value& step) const;

 private:
  Buffer Lists_;
  Value sequence_, head_, tile_;
};

/// The scoring's cells, found now if need be. Nothing if the corners of a tile tell enough.
std::optional<Tensor> cells_of(Call& call, const Scoring& scoring, const ScoreArguments& arguments,
                               const ScoreExtents& extents);

enum class Listed : uint8_t { Keys, Queries };

std::optional<Tensor> list_tiles(Call& call, const std::optional<Tensor>& cells,
                                 const ScoreArguments& arguments, const ScoreExtents& extents,
                                 const AttentionTiles& tiles, Listed listed);

}  // namespace tilewright::ops
