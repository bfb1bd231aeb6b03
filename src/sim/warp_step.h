#pragma once

#include "sim/machine.h"

namespace tw::sim {

/// A step of the program, as some lanes of a warp take it: all that an instruction's effect gets.
struct WarpStep {
  Machine& machine;
  Warp& warp;
  const Step& code;
  Mask lanes;

  ThreadBlock& block() const { return warp.block; }
  Cluster& cluster() const { return warp.block.cluster; }
  const Modifiers& modifiers() const { return code.instruction().modifiers; }

  /// The same step, for fewer lanes.
  WarpStep with(Mask some) const { return {machine, warp, code, some}; }

  /// The result stays valid until another step evaluates something.
  Value evaluate(const Node& node) const;
  Value operand(size_t index) const;

  /// An operand on which the lanes must agree.
  int64_t uniform_operand(size_t index, std::string_view what) const;

  /// Who takes the step, for reports: "thread 5 of block 0".
  std::string who() const;

  template <class... Parts>
  [[noreturn]] void fault(const Parts&... parts) const {
    throw KernelFault(code.source.loc(), parts..., " (", who(), ")", machine.suspects);
  }
};

}  // namespace tw::sim
