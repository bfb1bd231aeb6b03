#pragma once

#include "graph/graph.h"

namespace tilewright::graph {

/// What the rest of a graph asks of a node.
struct Demand {
  /// An operation takes a view of it, which has these indices.
  struct AsOperand {
    Terms shape, indices;
    int dense_among;
  };

  bool is_live = false;
  bool needs_memory = false;  ///< It cannot be computed by those that read it.
  double evaluations = 0;     ///< Of each element, if it were.
  double passes = 0;          ///< The same without broadcasts, which the cache serves.
  std::vector<AsOperand> operands{};
};

std::vector<Demand> demands_of(const Graph& graph);

/// The Read for which an operand stands, if it is a view of another node or a node itself.
Term viewed_by(const Graph& graph, NodeId operand);

}  // namespace tilewright::graph
