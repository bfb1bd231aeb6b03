#include "layout/layout.h"

#include <utility>

#include "layout/notation.h"

namespace tw::algebra {
namespace {

int64_t offset_at(const Layout& layout, int64_t index) {
  if (index < 0) refuse("the coordinate ", index, " is negative");
  const std::vector<Mode> modes = layout.leaves();
  int64_t offset = 0;
  for (const Mode& mode : modes) {
    const int64_t digit = &mode == &modes.back() ? index : index % mode.extent();
    offset = checked_sum(offset, checked_product(digit, mode.stride()));
    index /= mode.extent();
  }
  return offset;
}

/// Returns the offset of the fixed coordinates, and appends the subtrees that are open.
int64_t split(const Layout& layout, const Coordinate& coordinate, std::vector<Layout>& open) {
  if (const auto* leaf = coordinate.leaf()) {
    if (leaf->has_value()) return offset_at(layout, **leaf);
    open.push_back(layout);
    return 0;
  }
  if (layout.rank() != coordinate.rank()) {
    refuse("the coordinate ", coordinate, " does not fit the shape ", shape(layout));
  }
  const std::vector<Layout> modes = layout.modes();
  const std::vector<Coordinate> parts = coordinate.modes();
  int64_t offset = 0;
  for (size_t i = 0; i < modes.size(); ++i) {
    offset = checked_sum(offset, split(modes[i], parts[i], open));
  }
  return offset;
}

}  // namespace

Mode::Mode(int64_t extent, int64_t stride) : extent_(extent), stride_(stride) {
  if (extent < 1) refuse("an extent must be positive, not ", extent);
}

Layout make_layout(const IntTree& shape, const IntTree& stride) {
  const auto form = [](const IntTree& tree) {
    return tree.map([](int64_t) { return int64_t{0}; });
  };
  if (form(shape) != form(stride)) {
    refuse("the shape ", shape, " and the stride ", stride, " differ in form");
  }
  const std::vector<int64_t> strides = stride.leaves();
  auto next = strides.begin();
  return shape.map<Mode>([&](int64_t extent) { return Mode(extent, *next++); });
}

Layout make_layout(const IntTree& shape) {
  int64_t next = 1;
  return shape.map<Mode>([&](int64_t extent) {
    return Mode(extent, std::exchange(next, checked_product(next, extent)));
  });
}

IntTree shape(const Layout& layout) {
  return layout.map<int64_t>([](const Mode& mode) { return mode.extent(); });
}

IntTree stride(const Layout& layout) {
  return layout.map<int64_t>([](const Mode& mode) { return mode.stride(); });
}

int64_t size(const Layout& layout) {
  int64_t result = 1;
  for (const Mode& mode : layout.leaves()) result = checked_product(result, mode.extent());
  return result;
}

int64_t cosize(const Layout& layout) {
  int64_t result = 1;
  for (const Mode& mode : layout.leaves()) {
    const int64_t steps = mode.stride() < 0 ? 1 - mode.extent() : mode.extent() - 1;
    result = checked_sum(result, checked_product(steps, mode.stride()));
  }
  return result;
}

int64_t evaluate(const Layout& layout, const IntTree& coordinate) {
  const auto fixed = [](int64_t index) { return std::optional(index); };
  return slice(layout, coordinate.map<std::optional<int64_t>>(fixed)).offset;
}

Slice slice(const Layout& layout, const Coordinate& coordinate) {
  std::vector<Layout> open;
  const int64_t offset = split(layout, coordinate, open);
  return {Layout::tuple(std::move(open)), offset};
}

int64_t checked_sum(int64_t a, int64_t b) {
  int64_t sum = 0;
  if (__builtin_add_overflow(a, b, &sum)) refuse(a, " + ", b, " overflows int64");
  return sum;
}

int64_t checked_product(int64_t a, int64_t b) {
  int64_t product = 0;
  if (__builtin_mul_overflow(a, b, &product)) refuse(a, " * ", b, " overflows int64");
  return product;
}

}  // namespace tw::algebra
