#pragma once

#include <optional>

#include "lower/gpu/gpu_env.h"

namespace tw {

/// A loop of unknown length is taken to have so many iterations.
inline constexpr int64_t kUsualTrips = 16;

/// How a loop indexes one fragment.
struct Use {
  Buffer fragment;
  std::vector<std::vector<Expr>> places;  ///< The different indices; or none, if they follow data.
  std::vector<int> source;  ///< For each axis, the loop variable that indexes it, or -1 for none.
  bool written = false;
  std::optional<BinaryOp> reduction{};
  /// `source` tells the whole story, and no two iterations write one element.
  bool is_plain = true;

  /// Whether some axis is indexed by no variable of the loop, so a thread holds more than it uses.
  bool needs_whole_axis() const {
    for (size_t axis = 0; axis < source.size(); ++axis) {
      if (source[axis] < 0 && !is_int(fragment->shape[axis], 1)) return true;
    }
    return false;
  }
};

/// What layout inference knows of a Parallel.
struct LoopUses {
  const Parallel* op;
  std::vector<int64_t> shape;
  std::vector<Use> uses{};  ///< Writes come first.
  /// Replicas would read memory that the first of them changes, or would not all do the same.
  bool forbids_replicas = false;
  SourceLoc loc{};
  ThreadRange role{};
  std::vector<Stmt> around{};  ///< The For loops that hold it within its role, the nearest first.
  double trips = 1;            ///< About how often it runs.

  /// Whether different iterations use different elements, by a plain use.
  bool spans(const Use& use) const;

  /// The layout that a fragment must have for the loop to use it in place, if any would do.
  std::optional<FragmentLayout> needs(const Use& use, const FragmentLayout& layout,
                                      const Facts& facts) const;
  /// The layout in which the loop could use a fragment in place, if that decides it.
  std::optional<FragmentLayout> follows(const Use& use, const FragmentLayout& fragment,
                                        const Facts& facts) const;
};

/// Those of all a kernel's Parallel loops, in order.
std::vector<LoopUses> survey_loops(const Stmt& body, const GpuEnv& env);

/// Spells out the indices of fragments in terms of their loops' variables, where `survey_loops`
/// and the expansion to threads can see how they follow those.
Stmt expose_indices(const Stmt& body);

/// The extents of a loop, which must be constant.
std::vector<int64_t> shape_of(const Parallel& loop);

}  // namespace tw
