#include "ops/dense_product.h"

#include <algorithm>

namespace tilewright::ops {

Factor Storage::declare(Builder& b, const std::string& name, DType dtype, const Value& batch,
                        const Value& own, const Value& depth) const {
  const Values matrix = in_order(depth_first, own, depth);
  const Buffer tensor =
      strided(b, name, dtype, is_batched ? joined({batch}, matrix) : matrix, unit);
  return Factor::of(b, tensor, name + "_tile", depth_first);
}

Product DenseProduct::declare(Builder& b) const {
  const bool is_batched = left.is_batched || right.is_batched;
  const Value batch = is_batched ? b.size("batch") : 1;
  const auto along = [](const Storage& own, bool is_depth) {
    return own.depth_first == is_depth ? 1 : own.unit;
  };
  const Value m = b.size("M") * along(left, false), n = b.size("N") * along(right, false);
  const Value k = b.size("K") * std::max(along(left, true), along(right, true));
  return {batch,
          m,
          n,
          k,
          left.declare(b, "A", epilogue.dtype, batch, m, k),
          right.declare(b, "B", epilogue.dtype, batch, n, k),
          epilogue.declare(b, is_batched ? Values{batch, m, n} : Values{m, n})};
}

}  // namespace tilewright::ops
