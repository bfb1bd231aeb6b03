#pragma once

#include <numeric>

#include "lower/gpu/gpu_env.h"
#include "target/instructions.h"

namespace tw {

/// A loop that ends by storing one element of a box of a tensor, in an accumulator's layout.
struct BoxStore {
  WarpTiling tiling;
  Region box;
  std::vector<Stmt> names;  ///< The Lets before the store.
  Expr value;
  bool adds;      ///< It is an atomic addition instead.
  Expr is_whole;  ///< If not, the loop skips elements of the tensor, or the box starts before it.

  /// A warp stores its part in chunks.
  int chunk_rows() const { return tiling.atom->rows; }
  int64_t chunk_width() const {
    return std::gcd(tiling.warp_columns(), 128 / bytes(box.buffer->dtype));
  }
  int64_t chunks() const { return tiling.row_tiles() * tiling.warp_columns() / chunk_width(); }
};

/// Nothing unless TMA could make the store, or else warps could in whole rows.
std::optional<BoxStore> as_box_store(const Parallel& loop, const GpuEnv& env);

/// How many statements of a body may use a buffer's memory.
int users_of(const Buffer& buffer, const Stmt& body, const Facts& facts);

}  // namespace tw
