#pragma once

#include "analysis/dependence_graph.h"
#include "lower/gpu/schedule/live_ranges.h"

namespace tw {

/// One iteration of a loop in its steady state: the nodes of its graph in the order in which they
/// are issued. Those of stage 1 still belong to the iteration before.
struct ModuloSchedule {
  struct Slot {
    int node;
    int stage = 0;
  };
  std::vector<Slot> slots;
  double interval = 0;  ///< Cycles from one iteration to the next, by a rough model.
};

/// Orders a loop's nodes so that the threads work while the tensor cores do. Each wait comes as
/// late as the edges allow, and what leads to a GEMM comes first. The source's order is kept unless
/// that is slower.
class ModuloScheduler {
 public:
  /// `produced` are the tiles that a producer fills, whose copies cost these threads nothing.
  ModuloScheduler(const DependenceGraph& graph, const LiveRanges& produced, const Facts& facts);

  /// The best schedule of one stage.
  ModuloSchedule flat() const;

  /// The best in which a GEMM runs one iteration late, if that is faster.
  Choice<ModuloSchedule> pipelined() const;

  /// The nodes that define the names which a late GEMM and its copies use. They run in both stages.
  std::vector<int> names_for(const std::vector<int>& late) const;

 private:
  using Slot = ModuloSchedule::Slot;

  Choice<ModuloSchedule> delay(int gemm) const;
  ModuloSchedule list_schedule(std::vector<Slot> left) const;
  ModuloSchedule timed(std::vector<Slot> slots) const;
  std::vector<Slot> source_order() const;
  bool precedes(const Slot& a, const Slot& b) const;
  size_t waits_before(const Slot& next, const std::vector<Slot>& running) const;
  bool is_produced(int node) const;

  const DependenceGraph& graph_;
  const LiveRanges& produced_;
  const Facts& facts_;
  std::vector<std::vector<bool>> edges_, carried_edges_;
  /// The assembler waits for all GEMMs before threads read the accumulator of a later one.
  std::vector<bool> needs_idle_cores_;
};

}  // namespace tw
