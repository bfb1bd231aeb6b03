#pragma once

#include "ops/attention/pages.h"
#include "ops/attention/sequences.h"
#include "ops/attention/tiles.h"
#include "support/integer.h"

/// All that the programs of attention are compiled for. Lengths are not among it.
namespace tilewright::ops {

inline bool is_8_bit(DType dtype) {
  return dtype == DType::Float8E4M3 || dtype == DType::Float8E5M2;
}

struct AttentionForm {
  DType dtype;
  int size, value_size;
  /// The sequences lie end to end in a batch of one, and a plan says where each tile is.
  bool is_packed;
  bool is_listed;  ///< A block goes through a TileList.
  bool is_on_gpu;
  ScoreForm scores;

  auto operator<=>(const AttentionForm&) const = default;

  bool fast_math() const { return scores.allows_fast_math(dtype); }

  Value blocks(const Buffer& Plan, int tile, const Value& rows) const {
    return is_packed ? Plan.shape()[0] : ceildiv(rows, tile);
  }

  /// A grid of tiles, heads and sequences. Blocks that read the same boxes run side by side.
  void kernel(Builder& b, const Values& grid, int threads,
              const std::function<void(const Value&, const Value&, const Value&)>& body) const {
    if (!scores.mods.shares_boxes_in_batch()) return b.kernel(grid, threads, body);
    b.kernel({grid[2] * grid[0], grid[1]}, threads, [&](const Value& x, const Value& head) {
      const Value block = b.let("block", x / grid[2]);
      body(block, head, b.let("sequence", x - block * grid[2]));
    });
  }

  TilePlace place(const Buffer& Plan, const Value& block, const Value& sequence, int tile,
                  const Value& rows, const Value& other_rows) const {
    return is_packed ? TilePlace::planned(Plan, block)
                     : TilePlace{sequence, block * tile, 0, rows, 0, other_rows};
  }
};

/// One pass over the keys. Its arguments are Q, K, V, Out, Lse, Plan and Lists; if it has pages,
/// their table and the most queries of a sequence that it leaves alone; and the scores'.
struct Forward : AttentionForm {
  AttentionTiles tiles;
  DType stored_dtype, out_dtype;   ///< The first is that of K and V.
  bool saves = false;              ///< It also gives each row's log-sum-exp.
  bool has_turned_values = false;  ///< V is what `turned_values` gives.
  std::optional<PageForm> pages{};
  bool reads_in_place = false;  ///< A CPU's few queries meet keys and values where those lie.

  auto operator<=>(const Forward&) const = default;

  Function write() const;
};

/// 8-bit values as Hopper's tensor cores take them: (batch, heads, size, keys), with the keys in
/// the order in which each thread holds their weights.
Tensor turned_values(Call& call, const Tensor& v);

/// A block holds a tile of keys and the sums of their gradients, and goes through the queries that
/// see them. Its arguments are Grad, Q, K, V, Rows, Plan, Lists, dK, dV and the float32 sums of dQ,
/// to which it adds; then the sums for each captured tensor that it learns, and the scores'.
struct Backward : AttentionForm {
  AttentionTiles tiles;
  bool is_in_parts;  ///< dK and dV are in float32, with several heads for each of K.
  bool adds_to_queries;
  unsigned learns;

  auto operator<=>(const Backward&) const = default;

  Function write() const;
};

/// A block holds a tile of queries, and finds their gradients alone, in a fixed order. After Lists
/// it takes dQ, and the scores' arguments.
struct QueryGradients : AttentionForm {
  AttentionTiles tiles;

  auto operator<=>(const QueryGradients&) const = default;

  Function write() const;
};

}  // namespace tilewright::ops
