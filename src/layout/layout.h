#pragma once

#include <cstdint>
#include <optional>
#include <stdexcept>

#include "layout/tree.h"
#include "support/text.h"

/// Layouts in the manner of NVIDIA's CuTe: functions from coordinates to offsets, written
/// shape:stride. Whatever has no right answer throws std::invalid_argument, with the reason.
namespace tw::algebra {

/// A number that counts from 0 below `extent`, and adds `stride` to the offset at each step.
class Mode {
 public:
  Mode(int64_t extent, int64_t stride);

  int64_t extent() const { return extent_; }
  int64_t stride() const { return stride_; }
  bool operator==(const Mode&) const = default;

 private:
  int64_t extent_, stride_;
};

using IntTree = Tree<int64_t>;
using Layout = Tree<Mode>;

/// A layout that applies to the whole of another, or a tuple of tilers that apply mode by mode.
/// Where there is none, `_` in the notation, a mode stays as it is.
using Tiler = Tree<std::optional<Layout>>;

/// A coordinate that may stay open: `_` in the notation.
using Coordinate = Tree<std::optional<int64_t>>;

/// The two trees must have the same form. Without strides, the leftmost mode is the fastest.
Layout make_layout(const IntTree& shape, const IntTree& stride);
Layout make_layout(const IntTree& shape);

IntTree shape(const Layout& layout);
IntTree stride(const Layout& layout);

/// The number of coordinates, and the distance from the least offset to just past the greatest.
int64_t size(const Layout& layout);
int64_t cosize(const Layout& layout);

/// An integer may stand for any subtree of a coordinate. It is then cut into digits with the
/// leftmost mode fastest; the last mode does not wrap.
int64_t evaluate(const Layout& layout, const IntTree& coordinate);

struct Slice {
  Layout layout;   ///< A tuple of the subtrees that were left open.
  int64_t offset;  ///< What the other coordinates contribute.
};

Slice slice(const Layout& layout, const Coordinate& coordinate);

template <class... Parts>
[[noreturn]] void refuse(const Parts&... reason) {
  throw std::invalid_argument(cat(reason...));
}

/// These refuse a result beyond int64.
int64_t checked_sum(int64_t a, int64_t b);
int64_t checked_product(int64_t a, int64_t b);

}  // namespace tw::algebra
