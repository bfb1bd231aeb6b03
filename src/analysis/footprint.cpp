#include "analysis/footprint.h"

#include <algorithm>

#include "ir/operators.h"

namespace tw {

Footprint::Footprint(const Region& region, const Facts& facts) {
  // A tensor's strides may make different indices meet.
  if (!region.buffer.in(Scope::Shared)) return;
  for (int axis = 0; axis < region.buffer.rank(); ++axis) {
    const Expr& first = region.origin[axis];
    const Interval index{facts.range(first).min,
                         facts.range(first + (region.extent_on(axis) - 1)).max};
    // So may an index that runs on into the next row, where nothing tests it.
    if (region.buffer->unguarded && axis > 0 &&
        !index.within(0, as_int(region.buffer->shape[axis]).value() - 1)) {
      indices_.clear();
      return;
    }
    indices_.push_back(index);
  }
}

bool Footprint::meets(const Footprint& other) const {
  for (size_t axis = 0; axis < std::min(indices_.size(), other.indices_.size()); ++axis) {
    const Interval& a = indices_[axis];
    const Interval& b = other.indices_[axis];
    if (a.max < b.min || b.max < a.min) return false;
  }
  return true;
}

void Footprint::include(const Footprint& other) {
  indices_.resize(std::min(indices_.size(), other.indices_.size()));
  for (size_t axis = 0; axis < indices_.size(); ++axis) {
    indices_[axis] = {std::min(indices_[axis].min, other.indices_[axis].min),
                      std::max(indices_[axis].max, other.indices_[axis].max)};
  }
}

}  // namespace tw
