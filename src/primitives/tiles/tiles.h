#pragma once

#include "primitives/tiles/lines.h"

/// Primitives inside a kernel, along one axis of tiles of any size. They are written at tile level,
/// so they serve a block, a team, one thread with arrays of its own, and every target.
namespace tw::primitives::tiles {

/// Operands keep their order, so `op` need not commute. It works in the widened types of `result`.
/// If there is an `initial` value, it goes before each line.
void reduce(Builder& builder, const Views& source, const Views& result, int axis,
            const Combiner& op, const Tuple& initial);

struct Scan {
  Combiner op;
  Tuple initial{};
  bool exclusive = false;  ///< It then needs an initial value.
  bool reverse = false;
};
void scan(Builder& builder, const Views& source, const Views& result, int axis, const Scan& how);

/// `values` may be empty.
void find_extreme(Builder& builder, const View& source, const View& indices, const Views& values,
                  int axis, bool greatest);

/// Stable, and in place. Without `less`, the keys have their natural order.
void sort(Builder& builder, const Views& keys, const Views& values, int axis, const Less& less,
          bool descending);

/// The length of the results is k.
void top_k(Builder& builder, const View& source, const View& values, const View& indices, int axis,
           bool largest);

/// Counts each element of `source` in the element of `counts` that it numbers, if there is one.
void histogram(Builder& builder, const View& source, const View& counts, bool clears);

}  // namespace tw::primitives::tiles
