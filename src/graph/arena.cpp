#include "graph/arena.h"

#include <algorithm>
#include <numeric>

#include "support/integer.h"

namespace tilewright::graph {

/// The largest go first, each into the lowest gap that is free throughout its life.
Arena::Arena(const std::vector<Lifetime>& lifetimes) : offsets(lifetimes.size()) {
  std::vector<size_t> order(lifetimes.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, std::greater(), [&](size_t i) { return lifetimes[i].bytes; });
  struct Placed {
    int first, last;
    int64_t begin, end;
  };
  std::vector<Placed> placed;  // By their offsets.
  for (const size_t i : order) {
    const Lifetime& own = lifetimes[i];
    const int64_t size = tw::round_up(own.bytes, kAlignment);
    int64_t& offset = offsets[i];
    for (const Placed& other : placed) {
      if (offset + size <= other.begin) break;
      if (other.first <= own.last && own.first <= other.last) offset = std::max(offset, other.end);
    }
    placed.insert(std::ranges::upper_bound(placed, offset, {}, &Placed::begin),
                  {own.first, own.last, offset, offset + size});
    bytes = std::max(bytes, offset + size);
  }
}

}  // namespace tilewright::graph
