#include "primitives/parts/warp.h"

namespace tw::primitives {

Tuple shuffle(Script& s, const Tuple& item, const Expr& lane) {
  Tuple result;
  for (const Expr& part : item) result.push_back(s.builder.shuffle(part, lane, i32(-1)));
  return result;
}

Tuple scan_warp(Script& s, Tuple item, const Combiner& op, int64_t lanes) {
  const Expr lane = lane_of(s);
  item = s.let("item", item);
  for (int distance = 1; distance < lanes; distance *= 2)
    item = s.combine(op, Maybe{ge(lane, distance), shuffle(s, item, lane - distance)}, item);
  return item;
}

Tuple reduce_warp(Script& s, const Tuple& item, const Combiner& op, const Expr& count) {
  return shuffle(s, scan_warp(s, item, op), count - 1);
}

/// A bitonic network, in which the lanes that items came from settle ties.
Tuple sort_warp(Script& s, const Tuple& item, const Less& less) {
  const Expr lane = lane_of(s);
  Tuple mine = s.let("item", joined({lane}, item));
  for (int run = 2; run <= kLanes; run *= 2) {
    for (int bit = run / 2; bit > 0; bit /= 2) {
      const Tuple theirs = shuffle(s, mine, lane ^ (2 * bit == run ? run - 1 : bit));
      const Expr is_upper = ne(lane & bit, 0);
      const Tuple low = s.let("low", select(is_upper, theirs, mine));
      const Tuple high = s.let("high", select(is_upper, mine, theirs));
      const Expr inverted = s.let("inverted", less(drop(high, 1), drop(low, 1)));
      const Expr in_order = s.let("in_order", less(drop(low, 1), drop(high, 1)));
      const Expr swaps = either(inverted, both(negation(in_order), lt(high[0], low[0])));
      mine = s.let("item", select(s.let("swaps", swaps), theirs, mine));
    }
  }
  return drop(mine, 1);
}

}  // namespace tw::primitives
