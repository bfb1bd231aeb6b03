#include "graph/demand.h"

#include <algorithm>
#include <set>

namespace tilewright::graph {
namespace {

/// Goes through a graph from its end.
class Census {
 public:
  explicit Census(const Graph& graph) : graph_(graph), demands_(size()), uses_(size()) {}

  std::vector<Demand> take() {
    for (const NodeId output : graph_.outputs) demands_[output].is_live = true;
    for (const auto& [input, value] : graph_.overwrites) demands_[value].is_live = true;
    for (NodeId id = static_cast<NodeId>(size()); id-- > 0;) visit(id);
    return demands_;
  }

 private:
  /// A Read, and the node in whose loops and axes it would be evaluated so many times.
  struct Use {
    NodeId site;
    Term read;
    double points;

    auto operator<=>(const Use&) const = default;
  };

  size_t size() const { return graph_.nodes.size(); }
  double count(const Terms& shape) const {
    return static_cast<double>(evaluate(product_of(shape), graph_.usual_sizes));
  }

  /// A part of a concatenation is needed only along its own stretch of the axis.
  double part_inside(const Term& read) const {
    double part = 1;
    auto extent = graph_.nodes[read->number].shape.begin();
    for (const Term& index : read->operands) {
      const Term along = index.is(Kind::Sum) && index->operands.size() == 1 ? index[0] : index;
      if (along.is(Kind::Axis))
        part *= std::min(count({*extent}) / std::max(count({along[0]}), 1.0), 1.0);
      ++extent;
    }
    return part;
  }

  void visit(NodeId id) {
    const Node& node = graph_[id];
    Demand& demand = demands_[id];
    demand.is_live |= node.role == Node::Check;
    if (!demand.is_live) return;
    demand.needs_memory |= node.role != Node::Formula || node.strides || !node.reduced.empty() ||
                           node.kept != Node::No;
    for (const Use& use : uses_[id]) {
      const double share = use.points * part_inside(use.read) / std::max(count(node.shape), 1.0);
      demand.evaluations += share, demand.passes += std::min(share, 1.0);
    }
    if (node.role == Node::Result) return visit_operation(id);

    // Those that one site evaluates at its own indices share its values.
    const bool is_absorbed = !demand.needs_memory && uses_[id].size() == 1 &&
                             uses_[id].begin()->read->operands == axes_of(node.shape) &&
                             uses_[id].begin()->points == count(node.shape);
    const double points = std::max(count(node.shape) * count(node.reduced),
                                   node.update ? count(node.update->domain) : 0);
    note_reads(terms_of(node), is_absorbed ? uses_[id].begin()->site : id, points);
  }

  void note_reads(const Terms& terms, NodeId site, double points) {
    for (const Term& read : terms_in(terms, Kind::Read)) {
      demands_[read->number].is_live = true;
      uses_[read->number].insert({site, read, points});
    }
  }

  void visit_operation(NodeId id) {
    const Operation& operation = graph_.operations[graph_[id].operation];
    demands_[operation.results[0]].is_live = true;
    if (id != operation.results[0]) return;
    for (const auto& [operand, dense_among] : operation.operands) {
      const Terms& shape = graph_[operand].shape;
      note_reads({graph_.read(operand, axes_of(shape))}, id, count(shape));
      if (const Term read = viewed_by(graph_, operand)) {
        demands_[read->number].needs_memory = true;
        demands_[read->number].operands.push_back({shape, read->operands, dense_among});
      }
    }
  }

  const Graph& graph_;
  std::vector<Demand> demands_;
  std::vector<std::set<Use>> uses_;
};

}  // namespace

std::vector<Demand> demands_of(const Graph& graph) { return Census(graph).take(); }

Term viewed_by(const Graph& graph, NodeId operand) {
  const Term read = graph.read(operand, axes_of(graph[operand].shape));
  const bool is_view =
      read.is(Kind::Read) && graph.nodes[read->number].dtype == graph[operand].dtype;
  return is_view ? read : Term();
}

}  // namespace tilewright::graph
