#pragma once

#include "lower/code.h"
#include "lower/context.h"

namespace tw {

/// The order in which the points of a kernel's grid are run, as a numbering of them. A point is
/// called a tile here, to tell it from the hardware block that runs it.
class BlockOrder {
 public:
  /// Tiles that run at about the same time, `concurrent` of them, should find each other's inputs
  /// in the cache. So if some inputs depend on the first grid axis alone and some on the second,
  /// the numbering goes through bands of the second axis, as tall as makes that footprint least.
  /// If instead a pipelined loop grows or shrinks along one axis, the longest tiles come first,
  /// within sections of the other axes that are small enough for the cache.
  /// Tiles 2n and 2n + 1 are neighbours along `paired_axis`, if it is given; its extent is even.
  BlockOrder(Context& context, const Stmt& body, int concurrent, std::optional<int> paired_axis);

  /// How many tiles there are: a host-level int64.
  const Expr& tiles() const { return tiles_; }

  /// `body` with the kernel's block indices standing for the tile of this number.
  Stmt at(const Expr& tile, const Stmt& body) const;

 private:
  struct Slope {
    int axis;
    bool rises;
  };

  void unravel(Code& code, Expr number, std::vector<Expr>& point, int skipped) const;
  std::vector<Expr> in_bands(Code& code, const Expr& number) const;
  std::vector<Expr> longest_first(Code& code, const Expr& number, Slope slope) const;

  Context& context_;
  std::vector<Expr> extents_;
  Expr tiles_;
  std::optional<int> paired_axis_;
  int64_t band_ = 1;
  int concurrent_;
  std::optional<Slope> slope_;
};

}  // namespace tw
