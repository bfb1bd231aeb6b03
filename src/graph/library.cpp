#include "graph/library.h"

#include "graph/scores.h"
#include "ops/attention/attention.h"
#include "ops/operations.h"

namespace tilewright::graph {
namespace {

using Arguments = std::span<const tw::Argument>;

Node row_major(tw::DType dtype, const Terms& shape) {
  return {.role = Node::Result, .dtype = dtype, .shape = shape, .strides = dense_strides(shape)};
}

Terms all_but_last(const Terms& shape) { return {shape.begin(), shape.end() - 1}; }

Term convolution_flops(const Terms& pixels, const Terms& filters) {
  return product_of(all_but_last(pixels)) * product_of(filters) * 2;
}

std::array<int, 2> height_and_width(const ops::Caller& caller) {
  const tw::Tensor& result = caller.results[0].value();
  return {ops::compiled_size("out", result, 1), ops::compiled_size("out", result, 2)};
}

/// Makes the tensors of the scores its last operands, and gives what reads them back.
auto add_scores(Operation& operation, const Graph& graph, const Scores& scores) {
  const size_t first = operation.operands.size();
  const FusedScores fused = fused_scores(graph, scores);
  for (const NodeId id : fused.captured) operation.operands.push_back({id});
  if (scores.seed) operation.operands.push_back({*scores.seed});
  const ops::Scoring fixed{.causal = scores.causal,
                           .scale = scores.scale,
                           .mods = fused.mods,
                           .dropout = scores.dropout};
  return [=, count = fused.captured.size()](Arguments all) {
    ops::Scoring scoring = fixed;
    for (const tw::Argument& tensor : all.subspan(first, count))
      scoring.captured.push_back(tensor.tensor);
    if (all.size() > first + count) scoring.seed = all.back().tensor;
    return scoring;
  };
}

/// A node that only repeats the heads of another, and how often; or itself.
std::pair<NodeId, Term> unrepeated(Graph& graph, NodeId id) {
  const Node node = graph[id];
  const Terms axes = axes_of(node.shape);
  const Term whole = graph.read(id, axes);
  Terms repeats{node.shape.at(1)};
  for (const Term& quotient : terms_in({whole}, Kind::Quotient)) {
    if (quotient[0] == axes[1]) repeats.push_back(quotient[1]);
  }
  for (const Term& each : repeats) {
    Terms shape = node.shape, first = axes;
    shape[1] = exact_quotient(shape[1], each), first[1] = axes[1] / each * each;
    if (!shape[1] || graph.read(id, first) != whole) continue;
    first[1] = axis(1, shape[1]) * each;
    return {graph.define(node.dtype, shape, graph.read(id, first)), each};
  }
  return {id, 1};
}

Term attention_flops(const Graph& graph, const std::array<NodeId, 3>& qkv, const Scores& scores) {
  const Terms &q = graph[qkv[0]].shape, &v = graph[qkv[2]].shape;
  return product_of(all_but_last(q)) * v.at(2) * (q.at(3) + v.at(3)) * (scores.causal ? 1 : 2);
}

}  // namespace

NodeId matmul(Graph& graph, NodeId a, NodeId b) {
  Terms shape = graph[a].shape;
  const Term depth = std::exchange(shape.back(), graph[b].shape.back());
  const auto run = [](ops::Caller& caller, Arguments x, const ops::Extras& extras) {
    ops::matmul(caller, x[0].tensor, x[1].tensor, extras);
  };
  const Terms matrices{shape.size() == 3 ? shape[0] : 1, shape.end()[-2], shape.back()};
  return graph.add_operation(
      {"matmul", {{a, 2}, {b, 2}}, run, product_of(shape) * depth * 2, matrices},
      {row_major(graph[a].dtype, shape)})[0];
}

NodeId conv2d(Graph& graph, NodeId x, NodeId weight, const ops::Sweep& sweep, const Terms& shape) {
  const auto run = [=](ops::Caller& caller, Arguments all, const ops::Extras& extras) {
    ops::conv2d(caller, all[0].tensor, all[1].tensor, sweep, extras);
  };
  return graph.add_operation({"conv2d",
                              {{x}, {weight}},
                              run,
                              convolution_flops(shape, graph[weight].shape),
                              {1, product_of(all_but_last(shape)), shape.back()}},
                             {row_major(graph[x].dtype, shape)})[0];
}

NodeId conv2d_input_gradient(Graph& graph, NodeId grad, NodeId weight, const ops::Sweep& sweep,
                             const Terms& shape) {
  const auto run = [=](ops::Caller& caller, Arguments x, const ops::Extras& /*extras*/) {
    ops::conv2d_input_gradient(caller, x[0].tensor, x[1].tensor, height_and_width(caller), sweep);
  };
  return graph.add_operation({"conv2d_input_gradient",
                              {{grad}, {weight}},
                              run,
                              convolution_flops(graph[grad].shape, graph[weight].shape)},
                             {row_major(graph[grad].dtype, shape)})[0];
}

NodeId conv2d_weight_gradient(Graph& graph, NodeId grad, NodeId x, const ops::Sweep& sweep,
                              const Terms& shape) {
  const auto run = [=](ops::Caller& caller, Arguments all, const ops::Extras& /*extras*/) {
    ops::conv2d_weight_gradient(caller, all[0].tensor, all[1].tensor, height_and_width(caller),
                                sweep);
  };
  return graph.add_operation(
      {"conv2d_weight_gradient", {{grad}, {x}}, run, convolution_flops(graph[grad].shape, shape)},
      {row_major(graph[grad].dtype, shape)})[0];
}

std::vector<NodeId> attention(Graph& graph, const std::array<NodeId, 3>& qkv, const Scores& scores,
                              bool saves) {
  Operation operation{
      "attention", {{qkv[0]}, {qkv[1]}, {qkv[2]}}, {}, attention_flops(graph, qkv, scores)};
  if (const auto k = unrepeated(graph, qkv[1]), v = unrepeated(graph, qkv[2]); k.second == v.second)
    operation.operands = {{qkv[0]}, {k.first}, {v.first}};
  operation.run = [saves, scoring = add_scores(operation, graph, scores)](
                      ops::Caller& caller, Arguments x, const ops::Extras& /*extras*/) {
    ops::attention(caller, {x[0].tensor, x[1].tensor, x[2].tensor}, scoring(x), saves);
  };
  Terms shape = graph[qkv[0]].shape;
  shape.back() = graph[qkv[2]].shape.back();
  std::vector<Node> results{{Node::Result, graph[qkv[0]].dtype, shape}};
  if (saves) results.push_back(row_major(tw::DType::F32, all_but_last(shape)));
  return graph.add_operation(operation, results);
}

std::vector<NodeId> attention_backward(Graph& graph, const std::array<NodeId, 3>& qkv,
                                       const std::array<NodeId, 3>& outcome, const Scores& scores,
                                       bool is_repeatable) {
  Operation operation{"attention_backward", {}, {}, attention_flops(graph, qkv, scores) * 5 / 2};
  std::vector<Node> results;
  for (const NodeId id : qkv) {
    operation.operands.push_back({id});
    results.push_back({Node::Result, graph[id].dtype, graph[id].shape});
  }
  for (const NodeId id : outcome) operation.operands.push_back({id});
  operation.run = [is_repeatable, scoring = add_scores(operation, graph, scores)](
                      ops::Caller& caller, Arguments x, const ops::Extras& /*extras*/) {
    ops::attention_backward(caller, {x[3].tensor, x[4].tensor, x[5].tensor},
                            {x[0].tensor, x[1].tensor, x[2].tensor}, scoring(x),
                            {.is_repeatable = is_repeatable});
  };
  return graph.add_operation(operation, results);
}

}  // namespace tilewright::graph
