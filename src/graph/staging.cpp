/// From nodes to steps: each node is either stored, or computed again by all that read it.

#include <algorithm>

#include "graph/layouts.h"
#include "graph/plan.h"
#include "graph/tiling.h"

namespace tilewright::graph {
namespace {

Term load_of(const Storage& storage, BufferId buffer, const Term& offset) {
  return cast(computed(storage.dtype), Term(Kind::Load, storage.dtype, buffer, {offset}));
}

Term own_offset(const Storage& storage) {
  return offset_of(axes_of(storage.shape), storage.strides);
}

class Stager {
 public:
  Stager(const Graph& graph, const ops::Processor& processor)
      : graph_(graph),
        processor_(processor),
        sizes_(graph.usual_sizes),
        demands_(demands_of(graph)),
        values_(graph.nodes.size()) {}

  Plan stage() {
    for (const NodeId input : graph_.inputs)
      plan_.inputs.push_back(place(input, graph_[input].strides.value(), Storage::Input));
    for (NodeId id = 0; id < std::ssize(values_); ++id) {
      if (demands_[id].is_live) visit(id);
    }
    for (const NodeId output : graph_.outputs)
      plan_.buffers[plan_.outputs.emplace_back(buffer_of(output))].owner = Storage::Output;
    for (const auto& [input, value] : graph_.overwrites) {
      fill(buffer_of(input), values_[value].formula, {}, {"copy"});
      plan_.steps.back().stands_alone = true;
    }
    return std::move(plan_);
  }

 private:
  /// What a node's readers put in their formulas.
  struct Staged {
    Term formula{};
    std::optional<BufferId> buffer{};
    std::vector<std::string> labels{};  ///< Of the nodes that the formula computes.
  };

  BufferId buffer_of(NodeId id) const { return values_[id].buffer.value(); }
  double count(const Term& size) const { return static_cast<double>(evaluate(size, sizes_)); }

  BufferId add_buffer(const Storage& storage) {
    plan_.buffers.push_back(storage);
    return static_cast<BufferId>(plan_.buffers.size() - 1);
  }

  BufferId place(NodeId id, const Terms& strides, Storage::Owner owner = Storage::Temporary) {
    const Node& node = graph_[id];
    const Storage storage{node.dtype, node.shape, strides, owner, node.kept == Node::Memory};
    const BufferId buffer = add_buffer(storage);
    if (node.role == Node::Result && demands_[id].passes <= 1) read_once_.insert(buffer);
    values_[id] = {load_of(storage, buffer, own_offset(storage)), buffer};
    return buffer;
  }

  std::vector<std::string> labels_of(const Terms& terms, const std::string& own) const {
    std::vector<std::string> labels;
    const auto add = [&](const std::string& label) {
      if (std::ranges::count(labels, label) == 0) labels.push_back(label);
    };
    for (const Term& read : terms_in(terms, Kind::Read))
      std::ranges::for_each(values_[read->number].labels, add);
    add(own);
    return labels;
  }

  void visit(NodeId id) {
    const Node& node = graph_[id];
    if (node.role == Node::Input) return;
    if (node.role == Node::Result) return values_[id].buffer ? void() : call(node.operation);
    const Term formula = expand_(node.formula);
    if (node.role == Node::Check) {
      const Store check{0, 0, formula, number(tw::DType::Bool, 1), Store::Fail};
      return add_step({{node.shape, {}, {check}}, {node.label}, true});
    }
    const std::vector<std::string> labels = labels_of(terms_of(node), node.label);
    if (!demands_[id].needs_memory && !is_worth_storing(id, formula)) {
      values_[id] = {formula, {}, labels};
      return;
    }
    const BufferId buffer =
        place(id, node.strides ? *node.strides
                               : strides_for(node.shape, usual_order(node.shape, formula),
                                             demands_[id].operands, false));
    fill(buffer, formula, node.reduced, labels);
    if (node.update) scatter(buffer, *node.update, labels);
  }

  bool is_worth_storing(NodeId id, const Term& formula) const {
    constexpr size_t kMostTerms = 400;
    const Terms terms = terms_in({formula});
    if (terms.size() > kMostTerms) return true;
    const Demand& demand = demands_[id];
    if (demand.evaluations <= 1) return false;

    const double elements = count(product_of(graph_[id].shape));
    double loaded = 0;
    double spared = 0;          // What only it reads need not be stored in that case.
    bool has_producer = false;  // It may then need no kernel of its own.
    for (const Term& load : terms) {
      if (!load.is(Kind::Load)) continue;
      const Storage& source = plan_.buffers[load->number];
      loaded += std::min(elements, count(source.elements())) * bytes(source.dtype);
      has_producer |= source.owner != Storage::Input;
      if (read_once_.contains(static_cast<BufferId>(load->number)) &&
          count(source.elements()) == elements)
        spared = elements * bytes(source.dtype);
    }
    const Rates rates = Rates::of(processor_);
    const double again = std::max(demand.passes - 1, 0.0) * loaded / rates.bytes +
                         (demand.evaluations - 1) * elements * (instructions_for({formula}) - 1) /
                             rates.instructions;
    const double stored =
        (demand.passes + (has_producer ? 0 : 1)) * elements * bytes(graph_[id].dtype) / rates.bytes;
    return again + spared / rates.bytes >= stored + (has_producer ? 0 : rates.launch);
  }

  /// That of the newest buffer which it loads along all its axes.
  std::vector<int> usual_order(const Terms& shape, const Term& formula) const {
    Terms loads = terms_in({formula}, Kind::Load);
    std::ranges::stable_sort(loads, std::greater(), [](const Term& load) { return load->number; });
    for (const Term& load : loads) {
      if (auto order = order_along(load[0], shape, sizes_); !order.empty()) return order;
    }
    return {};
  }

  void fill(BufferId buffer, const Term& formula, const Terms& reduced,
            const std::vector<std::string>& labels) {
    const Storage& storage = plan_.buffers[buffer];
    add_step({{storage.shape, reduced, {{buffer, own_offset(storage), formula}}}, labels});
  }

  void scatter(BufferId buffer, const Node::Update& update,
               const std::vector<std::string>& labels) {
    Terms indices;
    for (const Term& index : update.indices) indices.push_back(expand_(index));
    const Store store{buffer, offset_of(indices, plan_.buffers[buffer].strides),
                      expand_(update.value), expand_(update.condition),
                      update.adds ? Store::Add : Store::Write};
    add_step({{update.domain, {}, {store}}, labels, true});
  }

  void add_step(Step step) {
    step.nest = ordered(refined(step.nest), sizes_);
    if (const int64_t parts = parts_for(step.nest, processor_, sizes_); parts > 1) {
      const auto partial = static_cast<BufferId>(plan_.buffers.size());
      const auto [first, second] = in_parts(step.nest, parts, partial, sizes_);
      add_buffer({first.stores[0].value->dtype, first.kept, dense_strides(first.kept)});
      plan_.steps.push_back({refined(first), step.labels});
      step.nest = ordered(refined(second), sizes_);
    }
    plan_.steps.push_back(std::move(step));
  }

  View whole(BufferId buffer) const {
    return {buffer, 0, plan_.buffers[buffer].shape, plan_.buffers[buffer].strides};
  }

  View operand_for(const Operation::Operand& operand) {
    const Node& node = graph_[operand.node];
    if (const Term read = viewed_by(graph_, operand.node)) {
      const BufferId buffer = buffer_of(static_cast<NodeId>(read->number));
      const auto view = view_for({node.shape, read->operands, operand.dense_among}, buffer,
                                 plan_.buffers[buffer].strides);
      if (view) return *view;
    }
    const auto [copy, is_new] = copies_.try_emplace(operand.node);
    if (is_new) {
      copy->second = add_buffer({node.dtype, node.shape, dense_strides(node.shape)});
      fill(copy->second, expand_(graph_.read(operand.node, axes_of(node.shape))), {}, {"copy"});
    }
    return whole(copy->second);
  }

  void call(int number) {
    const Operation& operation = graph_.operations[number];
    Step step{.labels = {operation.name}, .operation = &operation};
    for (const Operation::Operand& operand : operation.operands)
      step.operands.push_back(operand_for(operand));
    for (const NodeId id : operation.results) {
      const Node& node = graph_[id];
      const auto like_operand = [&] {
        const View& like = step.operands.at(step.results.size());
        const Term offset = offset_of(axes_of(node.shape), like.strides);
        return strides_for(node.shape, order_along(offset, node.shape, sizes_),
                           demands_[id].operands, true);
      };
      step.results.push_back(whole(place(id, node.strides ? *node.strides : like_operand())));
    }
    step.stands_alone = operation.matrices.empty();
    if (!step.stands_alone) {
      const Term at = offset_of(axes_of(operation.matrices), dense_strides(operation.matrices));
      const Term total(Kind::Load, tw::DType::F32, kProduct, {0});
      step.nest = {operation.matrices, {}, {{step.results[0].buffer, at, total}}};
      step.results.clear();
    }
    plan_.steps.push_back(std::move(step));
  }

  const Graph& graph_;
  const ops::Processor& processor_;
  const Sizes& sizes_;
  std::vector<Demand> demands_;
  std::vector<Staged> values_;
  std::map<NodeId, BufferId> copies_;
  std::set<BufferId> read_once_;  ///< Results of operations, which an epilogue could replace.
  Plan plan_;

  /// Turns each Read into loads.
  Rewriter expand_{[this](const Term& term) {
    if (!term.is(Kind::Read)) return term;
    const Node& node = graph_.nodes[term->number];
    return substituted(values_[term->number].formula, axes_of(node.shape), term->operands);
  }};
};

}  // namespace

Plan stage(const Graph& graph, const ops::Processor& processor) {
  return Stager(graph, processor).stage();
}

}  // namespace tilewright::graph
