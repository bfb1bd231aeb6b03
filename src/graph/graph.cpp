#include "graph/graph.h"

#include <algorithm>

namespace tilewright::graph {
namespace {

/// It takes no more to compute it than to read it.
bool is_free(const Node& node) {
  if (node.role != Node::Formula || !node.reduced.empty()) return false;
  const Term& f = node.formula;
  if (f.is(Kind::Constant)) return true;
  return (f.is(Kind::Read) || f.is(Kind::Position)) && terms_in({f}, Kind::Clamp).empty();
}

}  // namespace

Term substituted(const Term& formula, const Terms& axes, const Terms& indices) {
  if (axes == indices) return formula;
  Rewriter rewrite;
  for (size_t i = 0; i < axes.size(); ++i) {
    if (axes[i].is(Kind::Axis)) rewrite.replace(axes[i], indices.at(i));
  }
  return rewrite(formula);
}

Terms terms_of(const Node& node) {
  if (!node.update) return {node.formula};
  Terms all{node.formula, node.update->value, node.update->condition};
  all.insert(all.end(), node.update->indices.begin(), node.update->indices.end());
  return all;
}

NodeId Graph::add(Node node) {
  if (node.label.empty()) node.label = label;
  nodes.push_back(std::move(node));
  return static_cast<NodeId>(nodes.size() - 1);
}

NodeId Graph::add_once(const Node& node) {
  const auto [entry, is_new] =
      known_.try_emplace({node.role, node.dtype, node.shape, node.reduced, node.formula});
  if (is_new) entry->second = add(node);
  return entry->second;
}

Term Graph::add_symbol(int64_t usual, std::optional<int64_t> least) {
  usual_sizes.push_back(usual);
  return symbol(static_cast<int>(usual_sizes.size() - 1), least);
}

NodeId Graph::add_input(tw::DType dtype, const Terms& shape, const Terms& strides) {
  return inputs.emplace_back(
      add({.role = Node::Input, .dtype = dtype, .shape = shape, .strides = strides}));
}

NodeId Graph::define(tw::DType dtype, const Terms& shape, const Term& formula) {
  if (formula.is(Kind::Read)) {
    const Node& other = nodes[formula->number];
    if (other.dtype == dtype && other.shape == shape && formula->operands == axes_of(shape))
      return static_cast<NodeId>(formula->number);
  }
  return add_once({Node::Formula, dtype, shape, cast(computed(dtype), formula)});
}

NodeId Graph::reduce(const Terms& shape, const Terms& reduced, tw::BinaryOp op,
                     const Term& formula) {
  constexpr int64_t kMostUnrolled = 9;
  const Term count = product_of(reduced);
  if (!count.is(Kind::Constant) || count->number > kMostUnrolled)
    return add_once({Node::Formula, formula->dtype, shape, fold(op, formula), reduced});
  Term total = identity(op, formula->dtype);
  for (int64_t i = 0; i < count->number; ++i) {
    const Term part = substituted(formula, axes_of(reduced, kFirstReduced), digits_of(i, reduced));
    total = i == 0 ? part : binary(op, total, part);
  }
  return define(formula->dtype, shape, total);
}

NodeId Graph::scatter(NodeId base, const Node::Update& update) {
  const Node& like = nodes[base];
  return add({Node::Scatter, like.dtype, like.shape, read(base, axes_of(like.shape)), {}, update});
}

void Graph::check(const Terms& shape, const Term& condition, const std::string& error) {
  if (condition == number(tw::DType::Bool, 1)) return;
  add_once({.role = Node::Check,
            .dtype = tw::DType::Bool,
            .shape = shape,
            .formula = condition,
            .label = error});
}

std::vector<NodeId> Graph::add_operation(Operation operation, std::vector<Node> results) {
  operation.shape = results.at(0).shape;
  for (Node& result : results) {
    result.operation = static_cast<int>(operations.size());
    result.label = operation.name;
    operation.results.push_back(add(std::move(result)));
  }
  return operations.emplace_back(std::move(operation)).results;
}

Term Graph::read(NodeId id, const Terms& indices) const {
  const Node& node = nodes.at(id);
  if (indices.size() != node.shape.size())
    throw std::invalid_argument("a node is read with the wrong number of indices");
  if (product_of(node.shape) == 0) return number(computed(node.dtype), 0);
  if (is_free(node)) return substituted(node.formula, axes_of(node.shape), indices);
  Terms at = indices;
  for (size_t i = 0; i < at.size(); ++i) {
    if (node.shape[i] == 1) at[i] = 0;
  }
  return {Kind::Read, computed(node.dtype), id, at};
}

void Graph::keep(NodeId id, Node::Kept how) {
  const Node& node = nodes.at(id);
  if (!is_free(node)) {
    nodes[id].kept = std::max(node.kept, how);
  } else if (node.formula.is(Kind::Read)) {
    keep(static_cast<NodeId>(node.formula->number), how);
  }
}

NodeId Graph::claim(NodeId id, tw::DType dtype, const std::optional<Terms>& strides) {
  const Node node = nodes.at(id);
  if (node.strides || node.role == Node::Result || node.dtype != dtype ||
      std::ranges::count(outputs, id) != 0) {
    id = add({.role = Node::Formula,
              .dtype = dtype,
              .shape = node.shape,
              .formula = read(id, axes_of(node.shape)),
              .label = node.label});
  }
  nodes[id].strides = strides;
  nodes[id].kept = std::max(nodes[id].kept, Node::Once);
  return id;
}

void Graph::add_output(NodeId id, const std::optional<Terms>& strides) {
  outputs.push_back(claim(id, nodes.at(id).dtype, strides));
}

void Graph::overwrite(NodeId input, NodeId id) {
  const Node like = nodes.at(input);
  overwrites.emplace_back(input, claim(id, like.dtype, like.strides));
}

void Graph::expect_order(size_t input, const std::vector<int>& order) {
  const NodeId id = inputs.at(input);
  if (std::ranges::count(overwrites, id, &std::pair<NodeId, NodeId>::first) == 0)
    nodes[id].strides = dense_strides(nodes[id].shape, order);
}

}  // namespace tilewright::graph
