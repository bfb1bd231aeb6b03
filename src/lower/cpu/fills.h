#pragma once

#include <optional>

#include "lower/code.h"

namespace tw {

/// A loop that does nothing but give each element of a matrix a value, so that it can be run in
/// another order and store elsewhere.
class TileFill {
 public:
  static std::optional<TileFill> of(const Stmt& s);

  /// The same, if it may end before the last row or column.
  static std::optional<TileFill> of_corner(const Stmt& s);

  const Buffer& tile() const { return tile_; }
  const std::vector<Expr>& extents() const { return loop_.extents; }
  bool is_whole() const;

  /// Writes the definitions that it needs.
  Expr value_at(Code& code, const Expr& row, const Expr& column) const;

 private:
  TileFill(Parallel loop, Buffer tile) : loop_(std::move(loop)), tile_(std::move(tile)) {}

  Parallel loop_;
  Buffer tile_;
};

}  // namespace tw
