#pragma once

#include "ops/attention/division.h"

namespace tilewright::ops {

struct DecodingTiles {
  int rows;  ///< Pairs of a query and a head. All share one head of keys.
  int keys, stages, threads = 128;

  auto operator<=>(const DecodingTiles&) const = default;
};

/// Attention of a few queries in each sequence, which is bound by reading the cache.
///
/// A block that has only a part of a sequence leaves its sums as they are, with their greatest
/// score and total weight after them, and a second kernel merges the parts in a fixed order.
///
/// Its arguments are Q, K, V, Out, Parts, the table's, the division's and the scores'.
struct Decode {
  /// Room after a part's sums for their two statistics. It keeps the rows aligned.
  static constexpr int kMargin = 4;

  DType dtype, stored_dtype;
  int heads, kv_heads, size, value_size;
  bool is_latent;  ///< There is no V, as each key begins with its value.
  bool has_one_query;
  bool has_many_parts;  ///< A few sequences share all the blocks.
  PageForm pages;
  DecodingTiles tiles;
  DivisionForm division;
  ScoreForm scores;

  auto operator<=>(const Decode&) const = default;

  bool fast_math() const { return scores.allows_fast_math(dtype); }
  Function write() const;
};

}  // namespace tilewright::ops
