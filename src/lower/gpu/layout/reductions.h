#pragma once

#include "lower/gpu/gpu_env.h"

namespace tw {

/// The updates that one Parallel makes to one fragment.
///
/// Each thread gathers its own iterations in registers. Threads of a warp then combine their
/// partial results by shuffles, and warps theirs through shared memory; the order is fixed, so
/// every replica gets the same bits, in every run.
class Reduction {
 public:
  /// `source` says which axis of the loop indexes each axis of the fragment, as for `project`.
  Reduction(const FragmentLayout& loop, const std::vector<int>& source, const Buffer& fragment,
            BinaryOp op, const SourceLoc& loc, const GpuEnv& env);

  /// What comes before the loop, its body with the updates of `updated` redirected, and what comes
  /// after it.
  Stmt begin() const;
  Stmt accumulate(const Stmt& body, const Buffer& updated) const;
  Stmt finish(Report& report) const;

  bool crosses_threads() const { return !lane_bits_.empty() || !is_int(partial_->shape.back(), 1); }

  /// Whether each thread that has an element in this layout has one part of it, as the fragment's
  /// own threads do. Then `scale_parts` can repeat a loop's `scaled[i] *= x` on the parts.
  bool has_parts_in(const FragmentLayout& layout) const;
  Stmt scale_parts(const Stmt& body, const Buffer& scaled) const;

 private:
  Buffer fragment_;
  BinaryOp op_;
  SourceLoc loc_;
  GpuEnv env_;
  FragmentLayout result_;       ///< The layout in which the result comes out.
  std::vector<int> lane_bits_;  ///< Lanes that differ in one of these hold parts of one element.

  /// The fragment's shape and one more axis, for the parts that shuffles cannot bring together.
  Buffer partial_;
};

}  // namespace tw
