#pragma once

#include <array>

#include "lower/code.h"
#include "lower/env.h"

namespace tw {

/// The bytes that `body` copies from places that depend on the grid's first axis and not on its
/// second, and the other way round.
std::array<double, 2> footprints(const Kernel& kernel, const Stmt& body);

/// Chooses the order in which the points of a kernel's grid are run. A point is called a tile here,
/// to tell it from the hardware block that runs it.
///
/// Tiles that run at about the same time, `concurrent` of them, should find each other's inputs in
/// the cache. So if some inputs depend on the first grid axis alone and some on the second, the
/// numbering goes through bands of the second axis, as tall as makes that footprint least. If
/// instead a pipelined loop grows or shrinks along one axis, the longest tiles come first, within
/// sections of the other axes that are small enough for the cache. The extent of `paired_axis` is
/// even. Where there are clusters, all this orders those, and the tiles of each follow by rank.
TileOrder choose_tile_order(const Kernel& kernel, const Stmt& body, int concurrent,
                            int paired_axis = -1);

/// Writes the code that finds a tile from its number.
class BlockOrder {
 public:
  /// `host` gets what is worked out before the launch.
  BlockOrder(const TileOrder& order, Code& host, const Env& env);

  /// How many tiles there are: a host-level int64.
  const Expr& tiles() const { return tiles_; }

  /// How many tiles with consecutive numbers form a cluster: the program's own, or a pair.
  int cluster_size() const;

  /// `body` with the kernel's block indices standing for the tile of this number.
  Stmt at(const Expr& tile, const Stmt& body) const;

 private:
  void unravel(Code& code, Expr number, std::vector<Expr>& point, int skipped) const;
  std::vector<Expr> in_bands(Code& code, const Expr& number) const;
  std::vector<Expr> longest_first(Code& code, const Expr& number) const;

  const Env& env_;
  Code& host_;
  std::vector<int64_t> cluster_;
  std::vector<Expr> extents_;  ///< In clusters.
  Expr tiles_;
  TileOrder order_;
};

}  // namespace tw
