#pragma once

#include "primitives/device/program.h"

namespace tw::primitives::gpu {

/// Numbers a kernel's blocks as they start, by a counter that was zero. A block may then wait for
/// those of lower numbers, which CUDA does not promise of its own. It is for all threads.
Expr take_ticket(Program& p, const Columns& counters, const Expr& which, const Expr& blocks);

/// Gives each block of a kernel the total of all earlier blocks, within that one kernel.
///
/// The blocks' totals are the leaves of a tree. The last child of a node works the node's total
/// out, and a block's prefix is made of the elder siblings of its ancestors. So the order of
/// combining depends on the block's number alone, and no chain of waits is longer than the tree is
/// tall. Blocks must have at least two warps.
class Lookback {
 public:
  /// At host level.
  Lookback(Program& p, Types types, Combiner op, Expr tiles);

  /// For all threads, in this order. The first and the last have a barrier.
  Expr take_tile();
  void publish(const Expr& tile, const Tuple& total);
  Maybe prefix(const Expr& tile);

 private:
  Expr entry(const Expr& level, const Expr& node) const;
  Tuple elder_siblings(const Expr& level, const Expr& node);
  Expr last_warp() const;

  Program& p_;
  Types types_;
  Combiner op_;
  Expr tiles_;
  int64_t fan_, most_levels_;
  Expr families_, entries_;

  /// Each word has 32 bits of a total, and a mark that they are there. So none needs a fence. The
  /// counter of tickets follows the entries.
  Columns words_;
};

}  // namespace tw::primitives::gpu
