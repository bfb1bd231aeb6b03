#pragma once

#include "primitives/calls/job.h"
#include "primitives/device/algorithms.h"

namespace tw::primitives {

/// A job's Operation, settled for its items.
class Operator {
 public:
  /// `result` is the one that gets the totals. Sums and products of narrow integers are int64, and
  /// so are those of 32 bits if there `is_single` total, which costs nothing to widen.
  Operator(Job& job, const Operation& operation, const Types& items, size_t result,
           bool is_single = false);

  const Types& result_types() const { return results_; }

  /// Whether there is a total of no items: an initial value, or else an identity.
  bool has_start() const { return !initial_.empty() || !function_; }
  Tuple start() const;

  /// For a scan: its fold, and a total with the initial value before it if there is one.
  Fold fold(Program& p, const Items& items) const;
  Tuple after_initial(Program& p, const Tuple& total) const;

  /// For a reduction: a fold that has an identity, and the result that its total stands for.
  Fold monoid(Program& p, const Items& items) const;
  Tuple result_of(Program& p, const Tuple& total) const;

 private:
  Combiner combiner(Program& p) const;
  Tuple identity() const;

  Types results_, working_;
  BinaryOp op_ = BinaryOp::Add;
  std::optional<Lambda> function_;
  std::vector<Job::Scalar> initial_;
};

}  // namespace tw::primitives
