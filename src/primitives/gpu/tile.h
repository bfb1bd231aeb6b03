#pragma once

#include "primitives/device/algorithms.h"
#include "primitives/parts/warp.h"

namespace tw::primitives::gpu {

/// How a block holds consecutive items in registers. Each warp has one run of them, in rows; in a
/// row, each lane has `width` neighbours, which it loads as a vector.
struct Tiling {
  int64_t threads, rows, width;

  /// For a thread that holds about `bytes` of such items, in vectors unless `scalar`.
  static Tiling of(const Types& types, int64_t threads, int64_t bytes, bool scalar = false);

  int64_t warps() const { return threads / kLanes; }
  int64_t slots() const { return rows * width; }
  int64_t size() const { return threads * slots(); }

  /// Where in the tile the thread's item is.
  Expr place(Script& s, const Expr& row, const Expr& e) const;
};

/// The items from `first` on, in registers. If fewer than a tile's worth are left before `end`,
/// there is at least one, and copies of the last fill the tile.
class Tile {
 public:
  struct Slot {
    Expr number;   ///< Among the thread's own.
    Expr index;    ///< In the sequence.
    Expr is_real;  ///< It is no such copy.
    Tuple item;
  };
  using Visit = std::function<void(const Slot&)>;

  Tile(Script& s, const Tiling& tiling, const Items& items, const Expr& first, const Expr& end);

  Slot slot(const Expr& row, const Expr& e) const;

  /// Visits the thread's real items in order; or those of a row in any order, and in vectors if all
  /// are real.
  void for_each_real(const Visit& visit) const;
  void for_each_real(const Expr& row, const Visit& visit) const;

  const Tiling tiling;

 private:
  Script& s_;
  Expr first_, count_;
  Columns items_;
};

/// The totals of a value for each thread, in the order of their numbers. It has a barrier, and
/// needs another before it runs again.
struct BlockScan {
  BlockScan(Script& s, int64_t warps, const Tuple& total_of_warp, const Combiner& op);

  Maybe before_warp;
  Tuple total;
};

/// The totals of a term for each slot of a tile, with that same barrier.
class TileScan {
 public:
  using Term = std::function<Tuple(const Tile::Slot&)>;

  TileScan(Script& s, const Tile& tile, const Types& types, const Term& term, const Combiner& op);

  /// Of all that comes before the thread's part of a row in its warp.
  Maybe before(const Expr& row) const;
  const BlockScan& block() const { return *block_; }

 private:
  Script& s_;
  Columns before_;
  std::optional<BlockScan> block_;
};

/// The total of the terms of a thread's part of a row.
Tuple fold_row(Script& s, const Tile& tile, const Expr& row, const TileScan::Term& term,
               const Combiner& op);

}  // namespace tw::primitives::gpu
