#pragma once

#include <algorithm>

#include "analysis/facts.h"
#include "ir/operators.h"

namespace tw {

/// How a loop indexes one fragment.
struct Use {
  Buffer fragment;
  std::vector<int> source;  ///< For each axis, the loop variable that indexes it, or -1 for none.
  bool written = false;
  std::optional<BinaryOp> reduction{};
  bool regular =
      true;  ///< `source` tells the whole story, and no two iterations write one element.

  /// Whether some axis is indexed independently of the loop, so a thread must hold all of it.
  bool needs_whole_axis() const {
    for (size_t axis = 0; axis < source.size(); ++axis) {
      if (source[axis] < 0 && !is_int(fragment->shape[axis], 1)) return true;
    }
    return false;
  }
};

struct LoopUses {
  const Parallel* op;
  std::vector<int64_t> shape;
  std::vector<Use> uses;
  std::optional<FragmentLayout> layout;

  /// Replicas would read memory that the first of them changes, or would not all do the same.
  bool forbids_replicas = false;
  ThreadRange role{};

  /// Whether no fragment that it writes can need a copy in memory, which would change its layout.
  bool is_settled() const {
    return std::ranges::all_of(uses, [](const Use& use) {
      return !use.written || (use.regular && !use.needs_whole_axis());
    });
  }

  /// Whether different iterations use different elements.
  bool spans(const Use& use) const {
    for (int axis = 0; axis < std::ssize(shape); ++axis) {
      if (shape[axis] > 1 && std::ranges::count(use.source, axis) == 0) return false;
    }
    return true;
  }
};

LoopUses uses_of(const Parallel& op, const Facts& facts);

/// The layout that a fragment must have for a loop of this layout to use it in place.
inline FragmentLayout needed_by(const FragmentLayout& loop, const Use& use) {
  return loop.project(use.fragment.static_shape(), use.source);
}

/// The extents of a loop, which must be constant.
std::vector<int64_t> shape_of(const Parallel& loop);

}  // namespace tw
