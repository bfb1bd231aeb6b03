#pragma once

#include <cstdint>

namespace tw {

/// A batch of matrix products.
struct ProductShape {
  int64_t matrices, rows, columns, depth;
  int64_t element;          ///< The bytes of an operand's element.
  int64_t alignment = 128;  ///< What the rows of both operands start on a multiple of.
};

/// What one block of a GPU takes of a product.
struct ProductTiling {
  int64_t rows, columns, depth;
  int64_t splits = 1;            ///< How many blocks share a tile's sum.
  int64_t down = 1, across = 1;  ///< The extents of a cluster that shares its loads.
};

/// A model of the microseconds that tensor cores take, with a pipeline as deep as fits. It was
/// fitted to 50 tilings on 200 shapes on an H100, where its choice is on average 3% slower than the
/// best of them. Other GPUs borrow it.
double product_time(const ProductShape& shape, const ProductTiling& tiling, int64_t processors);

}  // namespace tw
