#pragma once

#include <map>
#include <span>
#include <string>

#include "graph/index.h"

namespace tilewright::ops {
class Caller;
struct Extras;
}  // namespace tilewright::ops

namespace tw {
struct Argument;
}

/// A computation on whole tensors. Most of its nodes are functions of their indices, which say what
/// an element is and not when it is computed or where it lies.
namespace tilewright::graph {

using NodeId = int;

struct Node {
  enum Role : uint8_t {
    Input,
    Formula,  ///< Of its axes.
    Result,   ///< Of an operation.
    Scatter,  ///< Its formula, and then some elements replaced or added to.
    Check,    ///< It has no elements. The run fails unless its formula holds throughout.
  };

  /// For each point of `domain` at which the condition holds.
  struct Update {
    Terms domain, indices;
    Term value, condition;
    bool adds;
  };

  Role role;
  tw::DType dtype;
  Terms shape;
  Term formula{};
  Terms reduced{};  ///< The extents of the axes along which the formula folds.
  std::optional<Update> update{};
  int operation = -1;
  std::string label{};  ///< What made it; or for a check, the error.

  std::optional<Terms> strides{};  ///< If they are not ours to choose.
  /// It is not recomputed. With `Memory`, no kernel uses it before all of it is stored.
  enum Kept : uint8_t { No, Once, Memory } kept = No;
};

/// One of tilewright::ops, as a part of a graph.
struct Operation {
  struct Operand {
    NodeId node;
    /// One of so many last axes must have a stride of 1, or the operation would make its own copy.
    int dense_among = 1;
  };

  std::string name;
  std::vector<Operand> operands;
  /// Takes the operands. The caller has the results.
  std::function<void(ops::Caller&, std::span<const tw::Argument>, const ops::Extras&)> run;
  Term flops;
  /// If it takes an epilogue: its one result, which is row-major, as (matrices, rows, columns).
  Terms matrices{};
  Terms shape{};  ///< That of its first result.
  std::vector<NodeId> results{};
};

/// Nodes come after those that they read.
class Graph {
 public:
  /// A size that each call gives. Choices are made for the `usual` value.
  Term add_symbol(int64_t usual, std::optional<int64_t> least);

  NodeId add_input(tw::DType dtype, const Terms& shape, const Terms& strides);

  /// The formula is in `axes_of(shape)`, and has the type `computed(dtype)`.
  NodeId define(tw::DType dtype, const Terms& shape, const Term& formula);

  /// Here it is in `axes_of(reduced, kFirstReduced)` too, along which `op` combines it.
  NodeId reduce(const Terms& shape, const Terms& reduced, tw::BinaryOp op, const Term& formula);

  NodeId scatter(NodeId base, const Node::Update& update);
  void check(const Terms& shape, const Term& condition, const std::string& error);

  /// Each result is a Node that has its dtype and its shape, and perhaps its strides.
  std::vector<NodeId> add_operation(Operation operation, std::vector<Node> results);

  /// The element of a node. Views, and other formulas that cost nothing, are looked through.
  Term read(NodeId node, const Terms& indices) const;

  void keep(NodeId node, Node::Kept how);

  /// A call gives a new tensor for each. Without strides it is dense, in any order of its axes.
  void add_output(NodeId node, const std::optional<Terms>& strides);

  /// An input gets the node's values, once all else is done.
  void overwrite(NodeId input, NodeId node);

  /// An input turns out not to have its strides. It will be dense, with its axes in that order.
  void expect_order(size_t input, const std::vector<int>& order);

  const Node& operator[](NodeId id) const { return nodes[id]; }

  std::string label;  ///< For the nodes that are made from now on.
  Sizes usual_sizes;
  std::vector<Node> nodes;
  std::vector<Operation> operations;
  std::vector<NodeId> inputs, outputs;
  std::vector<std::pair<NodeId, NodeId>> overwrites;

 private:
  NodeId add(Node node);
  NodeId add_once(const Node& node);
  /// The node, or a copy of it, with memory that nothing else has a claim on.
  NodeId claim(NodeId node, tw::DType dtype, const std::optional<Terms>& strides);

  std::map<std::tuple<Node::Role, tw::DType, Terms, Terms, Term>, NodeId> known_;
};

/// A formula with indices in the place of its axes.
Term substituted(const Term& formula, const Terms& axes, const Terms& indices);

/// The formula of a node, and the terms of its update.
Terms terms_of(const Node& node);

}  // namespace tilewright::graph
