#include "lower/indexing.h"

#include <limits>

#include "ir/operators.h"

namespace tw {
namespace {

void advance(std::vector<Expr>& point, const std::vector<Digit>& digits, const Expr& number) {
  int64_t weight = 1;
  for (const Digit& digit : digits) {
    if (!digit.replicates()) {
      // The caller keeps the number in range, so its top digit needs no remainder.
      const Expr value =
          &digit == &digits.back() ? number / weight : number / weight % digit.extent;
      point[digit.axis] = point[digit.axis] + value * digit.stride;
    }
    weight *= digit.extent;
  }
}

/// Whether every offset within a tensor is known to fit an int32.
bool is_small(const Buffer& tensor) {
  double last = 0;
  for (int axis = 0; axis < tensor.rank(); ++axis) {
    const auto extent = as_int(tensor->shape[axis]);
    const auto stride = as_int(tensor->strides[axis]);
    if (!extent || !stride) return false;
    last += static_cast<double>(*extent) * static_cast<double>(*stride);
  }
  // Half the range leaves room for the parts of a sum to be larger than the sum.
  return last < std::numeric_limits<int32_t>::max() / 2;
}

Expr global_offset(const Buffer& tensor, const std::vector<Expr>& indices) {
  const DType type = is_small(tensor) ? DType::I32 : DType::I64;
  Expr offset = constant(type, 0);
  for (int axis = 0; axis < tensor.rank(); ++axis) {
    offset = offset + cast(type, indices[axis]) * cast(type, tensor->strides[axis]);
  }
  return offset;
}

Expr tile_offset(const Buffer& tile, const std::vector<Expr>& indices, bool swizzle) {
  const int dense_axes = tile.rank() - (tile->panels ? 2 : 0);
  Expr outer = i32(0);
  for (int axis = 0; axis < dense_axes; ++axis) {
    outer = outer * tile->shape[axis] + cast(DType::I32, indices[axis]);
  }
  if (!tile->panels) return outer;

  const PanelLayout& layout = *tile->panels;
  const Expr line = cast(DType::I32, indices[dense_axes + (layout.transposed ? 1 : 0)]);
  const Expr along = cast(DType::I32, indices[dense_axes + (layout.transposed ? 0 : 1)]);
  const Expr panel = layout.panels == 1 ? i32(0) : along / layout.width;
  Expr within = layout.panels == 1 ? along : along % layout.width;
  if (swizzle && layout.swizzled) {
    // The pieces of a line are permuted by the line's place among 128-byte rows.
    const int64_t piece = 16 / bytes(tile->dtype);
    const int64_t pieces = layout.width / piece;
    within = ((within / piece) ^ (line / (8 / pieces) % pieces)) * piece + within % piece;
  }
  return outer * layout.matrix_size() + panel * layout.panel_size() + line * layout.width + within;
}

}  // namespace

std::vector<Expr> coordinates(const FragmentLayout& layout, const Expr& thread, const Expr& slot) {
  std::vector<Expr> point(layout.rank(), i32(0));
  advance(point, layout.thread_digits(), thread);
  advance(point, layout.slot_digits(), slot);
  return point;
}

Expr number_of(const std::vector<Digit>& digits, const std::vector<Expr>& coordinates) {
  Expr number = i32(0);
  int64_t weight = 1;
  for (const Digit& digit : digits) {
    if (!digit.replicates()) {
      number =
          number + cast(DType::I32, coordinates[digit.axis]) / digit.stride % digit.extent * weight;
    }
    weight *= digit.extent;
  }
  return number;
}

Expr is_first_replica(const FragmentLayout& layout, const Expr& thread) {
  Expr first = boolean(true);
  int64_t weight = 1;
  for (const Digit& digit : layout.thread_digits()) {
    if (digit.replicates()) first = both(first, eq(thread / weight % digit.extent, 0));
    weight *= digit.extent;
  }
  return first;
}

Expr offset_of(const Buffer& buffer, const std::vector<Expr>& indices) {
  return buffer.in(Scope::Global) ? global_offset(buffer, indices)
                                  : tile_offset(buffer, indices, true);
}

Expr unswizzled_offset_of(const Buffer& buffer, const std::vector<Expr>& indices) {
  return tile_offset(buffer, indices, false);
}

}  // namespace tw
