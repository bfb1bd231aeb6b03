#pragma once

#include <numeric>

#include "lower/gpu/gpu_env.h"
#include "target/instructions.h"

namespace tw {

/// A loop that ends by storing one element of a tensor, in an accumulator's layout.
struct BoxStore {
  WarpTiling tiling;
  std::vector<Stmt> names;  ///< The Lets before the store.
  Store store;              ///< Its indices use none of those.
  bool adds;                ///< It is an atomic addition instead.

  /// If TMA could make it: the box, and when. Otherwise the loop skips elements of the tensor, or
  /// the box starts before it.
  Region box{};
  Expr is_whole = boolean(false);
  /// If warps could make it, in whole vectors of rows that lie anywhere: which elements they store.
  Expr wanted{};

  /// A warp stores its part in chunks.
  int chunk_rows() const { return tiling.atom->rows; }
  int64_t chunk_width() const {
    return std::gcd(tiling.warp_columns(), 128 / bytes(store.buffer->dtype));
  }
  int64_t chunks() const { return tiling.row_tiles() * tiling.warp_columns() / chunk_width(); }
};

/// Nothing unless one of the two could make the store, and would gain by it.
std::optional<BoxStore> as_box_store(const Parallel& loop, const GpuEnv& env);

/// How many statements of a body may use a buffer's memory.
int users_of(const Buffer& buffer, const Stmt& body, const Facts& facts);

}  // namespace tw
