#pragma once

#include "primitives/device/program.h"

namespace tw::primitives::gpu {

/// Gives each block of a kernel the total of all earlier blocks, within that one kernel.
///
/// The blocks' totals are the leaves of a tree. The last child of a node works the node's total
/// out, and a block's prefix is made of the elder siblings of its ancestors. So the order of
/// combining depends on the block's number alone, and no chain of waits is longer than the tree is
/// tall. Blocks must start in order, and have at least two warps.
class Lookback {
 public:
  /// At host level.
  Lookback(Program& p, Types types, Combiner op, Expr tiles);

  /// For all threads, in this order. The second has a barrier.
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
  Expr families_;

  /// Each word has 32 bits of a total, and a mark that they are there. So none needs a fence.
  Columns words_;
};

}  // namespace tw::primitives::gpu
