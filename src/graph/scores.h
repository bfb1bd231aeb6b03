#pragma once

#include "graph/library.h"
#include "ops/attention/mods.h"

namespace tilewright::graph {

/// The functions of attention's scores, and the nodes that they capture.
struct FusedScores {
  ops::Mods mods;
  std::vector<NodeId> captured;
};

/// A mask that the graph computes from indices and from smaller tensors is computed in the kernel
/// instead. One that a model spells out as `j <= i` then costs no more than `causal`.
FusedScores fused_scores(const Graph& graph, const Scores& scores);

}  // namespace tilewright::graph
