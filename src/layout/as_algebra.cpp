#include "layout/as_algebra.h"

#include <algorithm>
#include <bit>

#include "layout/algebra.h"

namespace tw {

using algebra::Layout;
using algebra::Mode;

Layout as_algebra(const FragmentLayout& layout) {
  const auto mode_of = [&](const std::vector<Digit>& digits) {
    std::vector<Layout> modes;
    for (const Digit& digit : digits) {
      int64_t stride = digit.replicates() ? 0 : digit.stride;
      for (int axis = 0; axis < digit.axis; ++axis) stride *= layout.padded_extent(axis);
      modes.emplace_back(Mode(digit.extent, stride));
    }
    return coalesce(Layout::tuple(modes));
  };
  return Layout::tuple({mode_of(layout.thread_digits()), mode_of(layout.slot_digits())});
}

algebra::SwizzledLayout as_algebra(const std::vector<int64_t>& shape,
                                   const std::optional<PanelLayout>& panels, int element_bytes) {
  std::vector<Layout> modes;  // The last axis first.
  algebra::Swizzle swizzle(0, 0, 0);
  int64_t stride = 1;
  if (panels) {
    const int64_t along = shape.end()[panels->transposed ? -2 : -1],
                  lines = shape.end()[panels->transposed ? -1 : -2];
    modes = {panels->panels == 1 ? Mode(along, 1)
                                 : Layout::tuple({Mode(panels->width, 1),
                                                  Mode(panels->panels, panels->panel_size())}),
             Mode(lines, panels->width)};
    if (panels->transposed) std::swap(modes[0], modes[1]);
    stride = panels->matrix_size();
    const uint64_t piece = 16 / element_bytes;
    if (panels->swizzled)
      swizzle = {std::countr_zero(panels->width / piece), std::countr_zero(piece), 3};
  }
  for (size_t axis = shape.size() - modes.size(); axis-- > 0; stride *= shape[axis])
    modes.emplace_back(Mode(shape[axis], stride));
  std::ranges::reverse(modes);
  return {swizzle, 0, Layout::tuple(modes)};
}

}  // namespace tw
