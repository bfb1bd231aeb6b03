#pragma once

#include "sim/machine.h"

namespace tw::sim {

/// One step, taken by some lanes of a warp. This is all that an instruction's effect is given.
struct Turn {
  Machine& machine;
  Warp& warp;
  const Step& step;
  Mask lanes;

  ThreadBlock& block() const { return warp.block; }
  Cluster& cluster() const { return warp.block.cluster; }
  const Modifiers& modifiers() const { return step.instruction().modifiers; }

  /// The same step, for fewer lanes.
  Turn with(Mask some) const { return {machine, warp, step, some}; }

  /// The result stays valid until another turn evaluates something.
  Value evaluate(const Node& node) const;
  Value operand(size_t index) const;

  /// An operand on which the lanes must agree.
  int64_t uniform_operand(size_t index, std::string_view what) const;

  /// Who takes the turn, for reports: "thread 5 of block 0".
  std::string who() const;

  template <class... Parts>
  [[noreturn]] void fault(const Parts&... parts) const {
    throw KernelFault(step.source.loc(), parts..., " (", who(), ")", machine.suspects);
  }
};

}  // namespace tw::sim
