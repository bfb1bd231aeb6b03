#include "primitives/parts/warp.h"

#include <bit>

namespace tw::primitives {

Tuple shuffle(Script& s, const Tuple& item, const Expr& lane) {
  Tuple result;
  for (const Expr& part : item) result.push_back(s.builder.shuffle(part, lane, i32(-1)));
  return result;
}

Tuple scan_warp(Script& s, Tuple item, const Combiner& op, int64_t lanes, const Expr& place) {
  const Expr lane = lane_of(s);
  const Expr reach = place ? s.let("reach", min(place, lane)) : lane;
  item = s.let("item", item);
  for (int distance = 1; distance < lanes; distance *= 2)
    item = s.combine(op, Maybe{ge(reach, distance), shuffle(s, item, lane - distance)}, item);
  return item;
}

Tuple reduce_warp(Script& s, const Tuple& item, const Combiner& op, const Expr& count) {
  return shuffle(s, scan_warp(s, item, op), count - 1);
}

/// A bitonic network, in which the lanes that items came from settle ties.
Tuple sort_warp(Script& s, const Tuple& item, const Less& less) {
  const Expr lane = lane_of(s);
  const Cell held = s.cell("held", joined({lane}, item));
  s.loop("round", i32(std::countr_zero(unsigned{kLanes})), [&](const Expr& round) {
    s.loop("step", round + 1, [&](const Expr& step) {
      const Expr bit = s.let("bit", i32(1) << (round - step));
      const Tuple mine = s.let("mine", held.get());
      const Tuple theirs = shuffle(s, mine, lane ^ select(eq(step, 0), 2 * bit - 1, bit));
      const Expr is_upper = ne(lane & bit, 0);
      const Tuple low = s.let("low", select(is_upper, theirs, mine));
      const Tuple high = s.let("high", select(is_upper, mine, theirs));
      const Expr inverted = s.let("inverted", less(drop(high, 1), drop(low, 1)));
      const Expr in_order = s.let("in_order", less(drop(low, 1), drop(high, 1)));
      const Expr swaps = either(inverted, both(negation(in_order), lt(high[0], low[0])));
      s.set(held, select(s.let("swaps", swaps), theirs, mine));
    });
  });
  return s.let("sorted", drop(held.get(), 1));
}

}  // namespace tw::primitives
