#pragma once

#include "lower/gpu/gpu_env.h"
#include "target/instructions.h"

namespace tw {

/// A loop that ends by storing one element of a tensor, in an accumulator's layout.
struct BoxStore {
  WarpTiling tiling;
  std::vector<Stmt> names;  ///< The Lets before the store.
  Store store;              ///< Its indices use none of those.
  bool adds;                ///< It is an atomic addition instead.
  bool is_transposed;       ///< The loop's first axis is the accumulator's second.

  /// If TMA could make it: the box, and when. Otherwise the loop skips elements of the tensor, or
  /// the box starts before it.
  Region box{};
  Expr is_whole = boolean(false);
  /// If warps could make it, in whole vectors of rows that lie anywhere: which elements they store.
  Expr wanted{};

  /// A warp stores its part in chunks: the rows of an atom, by so many of the accumulator's
  /// columns.
  int64_t chunk_columns() const;
  int64_t chunks() const { return tiling.row_tiles() * tiling.warp_columns() / chunk_columns(); }

  /// A row and a column of the accumulator, in the order of the loop's axes.
  template <class T>
  std::vector<T> in_order(const T& row, const T& column) const {
    return is_transposed ? std::vector{column, row} : std::vector{row, column};
  }
  std::vector<int64_t> chunk_shape() const {
    return in_order<int64_t>(tiling.atom->rows, chunk_columns());
  }
};

/// Nothing unless one of the two could make the store, and would gain by it.
std::optional<BoxStore> as_box_store(const Parallel& loop, const GpuEnv& env);

/// How many statements of a body may use a buffer's memory.
int users_of(const Buffer& buffer, const Stmt& body, const Facts& facts);

}  // namespace tw
