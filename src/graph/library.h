#pragma once

#include "graph/graph.h"
#include "tilewright/ops.h"

/// The operations of tilewright::ops, as nodes. Their operands and results are as there.
namespace tilewright::graph {

/// Of two matrices, or of two batches of as many.
NodeId matmul(Graph& graph, NodeId a, NodeId b);

/// Each is told the shape of its result.
NodeId conv2d(Graph& graph, NodeId x, NodeId weight, const ops::Sweep& sweep, const Terms& shape);
NodeId conv2d_input_gradient(Graph& graph, NodeId grad, NodeId weight, const ops::Sweep& sweep,
                             const Terms& shape);
NodeId conv2d_weight_gradient(Graph& graph, NodeId grad, NodeId x, const ops::Sweep& sweep,
                              const Terms& shape);

struct Scores {
  bool causal;
  std::optional<double> scale;
  std::string score_mod, mask_mod;  ///< As ops::parse_formula reads them.
  std::vector<NodeId> captured;
  double dropout;
  std::optional<NodeId> seed;
};

/// The attention, and the log-sum-exp if it `saves` that.
std::vector<NodeId> attention(Graph& graph, const std::array<NodeId, 3>& qkv, const Scores& scores,
                              bool saves);

/// `outcome` is the gradient of the attention, and both of its results.
std::vector<NodeId> attention_backward(Graph& graph, const std::array<NodeId, 3>& qkv,
                                       const std::array<NodeId, 3>& outcome, const Scores& scores,
                                       bool is_repeatable);

}  // namespace tilewright::graph
