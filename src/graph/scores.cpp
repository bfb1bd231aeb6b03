#include "graph/scores.h"

#include <algorithm>

#include "graph/expressions.h"
#include "ir/traverse.h"

namespace tilewright::graph {
namespace {

std::vector<tw::Tensor> stand_ins(const Graph& graph, const std::vector<NodeId>& nodes) {
  std::vector<tw::Tensor> tensors;
  for (const NodeId id : nodes) {
    tensors.emplace_back().dtype = graph[id].dtype;
    tensors.back().rank = static_cast<int>(graph[id].shape.size());
  }
  return tensors;
}

/// A mask's formula, through all the nodes that have integers and fold nothing; if a kernel should
/// compute that.
Term spelling_of(const Graph& graph, NodeId mask) {
  constexpr size_t kMostTerms = 40, kMostReads = 3;
  const Node& node = graph[mask];
  if (node.dtype != tw::DType::Bool) return {};
  Rewriter spell([&](const Term& term) {
    if (!term.is(Kind::Read)) return term;
    const Node& read = graph.nodes[term->number];
    if (read.role != Node::Formula || !read.reduced.empty() || is_float(read.dtype)) return term;
    return substituted(spell(read.formula), axes_of(read.shape), term->operands);
  });
  const Term formula = spell(graph.read(mask, axes_of(node.shape)));
  const Terms terms = terms_in({formula});
  const auto suits = [&](const Term& term) {
    if (term.is(Kind::Symbol) || term.is(Kind::Clamp) || is_float(term->dtype)) return false;
    if (term.is(Kind::Constant) || term.is(Kind::Sum))
      return term->number > -(1 << 28) && term->number < 1 << 28;
    if (!term.is(Kind::Read)) return true;
    const Terms& shape = graph.nodes[term->number].shape;
    const AxisSet scores = AxisSet{3} << (std::max<size_t>(node.shape.size(), 2) - 2);
    return (term->axes & scores) != scores && std::ranges::equal(term->operands, shape, is_within);
  };
  const bool is_simple = terms.size() <= kMostTerms && std::ranges::all_of(terms, suits) &&
                         terms_in({formula}, Kind::Read).size() <= kMostReads;
  return is_simple ? formula : Term();
}

}  // namespace

FusedScores fused_scores(const Graph& graph, const Scores& scores) {
  const ops::Mods given =
      ops::Mods::parse(scores.score_mod, scores.mask_mod, stand_ins(graph, scores.captured));
  const Term formula = scores.captured.size() == 1 && !given.score()
                           ? spelling_of(graph, scores.captured[0])
                           : Term();
  if (!formula) return {given, scores.captured};

  std::vector<NodeId> captured;
  const Terms reads = terms_in({formula}, Kind::Read);
  for (const Term& read : reads) captured.push_back(static_cast<NodeId>(read->number));
  const std::vector<tw::Buffer> buffers = ops::captured_buffers(stand_ins(graph, captured));
  const tw::Expr mask = tw::rewrite_exprs(given.mask(), [&](const tw::Expr& load) {
    if (!load.as<tw::Load>()) return load;
    const auto leaf = [&](const Term& term, Expressions& e) {
      if (term.is(Kind::Axis)) return load.as<tw::Load>()->indices.at(term->number);
      std::vector<tw::Expr> indices;
      for (const Term& index : term->operands) indices.push_back(e.index(index));
      const tw::Buffer& buffer = buffers[std::ranges::find(reads, term) - reads.begin()];
      return tw::cast(term->dtype, ops::read_captured(buffer, indices));
    };
    return Expressions(nullptr, tw::DType::I32, leaf)(formula);
  });
  return {{{}, is_int(mask, 1) ? tw::Expr() : mask, buffers}, captured};
}

}  // namespace tilewright::graph
