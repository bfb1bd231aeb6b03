#include "analysis/dependence_graph.h"

#include <algorithm>

#include "ir/operators.h"
#include "support/text.h"

namespace tw {
namespace {

bool does_more_than_compute(const Stmt& s) {
  return !s.as<Gemm>() && any_stmt(s, [](const Stmt& part) {
    if (const auto* loop = part.as<For>()) return loop->loop_kind != LoopKind::Unrolled;
    if (const auto* op = part.as<Update>())
      return bool(op->previous) || op->kind != UpdateKind::Combine;
    return part.as<While>() || part.as<Jump>() || part.as<Gemm>() || part.as<WarpRole>() ||
           part.as<Call>() || part.as<Print>() ||
           (part.as<Instruction>() && !is_lane_exchange(part));
  });
}

/// A loop's store to each element of a buffer, if that is all that it does.
const Store* store_to_all(const Stmt& s, const Buffer& buffer) {
  const auto* loop = s.as<Parallel>();
  if (!loop) return nullptr;
  const auto* all = loop->body.as<Block>();
  const auto is_name = [](const Stmt& part) { return part.as<Let>() != nullptr; };
  if (all && !std::all_of(all->stmts.begin(), all->stmts.end() - 1, is_name)) return nullptr;
  const auto* store = (all ? all->stmts.back() : loop->body).as<Store>();
  return store && store->buffer == buffer && equal(loop->extents, buffer->shape) &&
                 equal(store->indices, {loop->vars.begin(), loop->vars.end()})
             ? store
             : nullptr;
}

int64_t loads_of(const Buffer& buffer, const Stmt& s) {
  return std::ranges::count_if(accesses_in(s),
                               [&](const Access& a) { return a.buffer == buffer && !a.writes; });
}

bool overwrites(const Stmt& s, const Buffer& buffer) {
  if (const auto* op = s.as<Allocate>()) return op->buffer == buffer;
  if (const auto* op = s.as<Copy>())
    return op->destination.is_whole() && !effects_of(s).reads.contains(buffer);
  if (const auto* op = s.as<Gemm>())
    return op->c.buffer == buffer && op->a.buffer != buffer && is_int(op->clear, 1);
  return store_to_all(s, buffer) && loads_of(buffer, s) == 0;
}

bool only_adds_to(const Stmt& s, const Buffer& buffer) {
  const auto at_most_adds = [&](const Stmt& body) {
    return std::ranges::all_of(statements(body), [&](const Stmt& part) {
      return !effects_of(part).touches(buffer) || only_adds_to(part, buffer);
    });
  };
  if (const auto* op = s.as<For>())
    return !effects_of(op->extent).touches(buffer) && at_most_adds(op->body);
  if (const auto* op = s.as<If>())
    return !effects_of(op->condition).touches(buffer) && at_most_adds(op->then_body) &&
           at_most_adds(op->else_body);
  if (const auto* op = s.as<Gemm>())
    return op->c.buffer == buffer && op->a.buffer != buffer && is_int(op->clear, 0);
  const Store* store = store_to_all(s, buffer);
  const auto* sum = store ? store->value.as<Binary>() : nullptr;
  if (!sum || sum->op != BinaryOp::Add || loads_of(buffer, s) != 1) return false;
  const Expr old = load(buffer, store->indices);
  return equal(sum->a, old) || equal(sum->b, old);
}

}  // namespace

DependenceGraph::DependenceGraph(const Stmt& body, const Facts& facts) : facts_(facts) {
  struct Finder final : Visitor {
    BufferMap fragments;
    using Visitor::visit;
    void visit(const Buffer& buffer) override {
      if (buffer->fragment) fragments[buffer.registers()] = buffer;
    }
  } finder;
  finder.visit(body);
  for (const Stmt& s : statements(body)) nodes_.push_back(describe(s, finder.fragments));
}

DependenceGraph::Node DependenceGraph::describe(const Stmt& s, const BufferMap& fragments) const {
  Node node{.stmt = s, .is_opaque = does_more_than_compute(s)};
  const auto reach = [&](bool writes, const Region& region) {
    const Footprint part(region, facts_);
    (writes ? node.writes : node.reads)
        .try_emplace(region.buffer, part)
        .first->second.include(part);
  };
  for (const Access& access : accesses_in(s)) {
    if (access.buffer->scope <= Scope::Shared)
      reach(access.writes, {access.buffer, access.indices, {}, {}});
  }
  for_each<Copy>(s, [&](const Copy& op) { reach(false, op.source), reach(true, op.destination); });
  for_each<Gemm>(s, [&](const Gemm& op) {
    for (const auto input : op.inputs()) reach(false, op.*input);
  });
  // An instruction reaches beyond the address that it is given.
  if (contains<Instruction>(s) || contains<Call>(s) || contains<Await>(s))
    node.reads = node.writes = {};

  const Effects raw = effects_of(s);
  for (const bool writes : {false, true}) {
    for (const Buffer& own : writes ? raw.writes : raw.reads) {
      const Buffer& buffer = fragments.contains(own) ? fragments.at(own) : own;
      (writes ? node.effects.writes : node.effects.reads).insert(buffer);
      (writes ? node.writes : node.reads).try_emplace(buffer);
    }
  }
  return node;
}

Effects DependenceGraph::effects(int first, int end) const {
  Effects all;
  for (int node = first; node < end; ++node) all.add(effects(node));
  return all;
}

Buffer DependenceGraph::overlap(const Footprints& these, const Footprints& those) const {
  for (const auto& [buffer, part] : these) {
    for (const auto& [other, other_part] : those) {
      if (buffer == other ? part.meets(other_part) : facts_.may_alias(buffer, other)) return buffer;
    }
  }
  return {};
}

std::optional<Dependence> DependenceGraph::edge(int from, int to) const {
  if (from >= to) return std::nullopt;
  const auto* let = nodes_[from].stmt.as<Let>();
  const auto* allocation = nodes_[from].stmt.as<Allocate>();
  if ((let && uses(nodes_[to].stmt, let->var)) ||
      (allocation && effects(to).touches(allocation->buffer)))
    return Dependence{Dependence::Kind::Name};
  return carried_edge(from, to);
}

std::optional<Dependence> DependenceGraph::carried_edge(int from, int to) const {
  using enum Dependence::Kind;
  const Node& first = nodes_[from];
  const Node& second = nodes_[to];
  if (const Buffer buffer = overlap(first.writes, second.reads)) return Dependence{Flow, buffer};
  if (const Buffer buffer = overlap(first.reads, second.writes)) return Dependence{Anti, buffer};
  if (const Buffer buffer = overlap(first.writes, second.writes)) return Dependence{Output, buffer};
  return first.is_opaque || second.is_opaque ? std::optional(Dependence{Order}) : std::nullopt;
}

bool DependenceGraph::starts_afresh(const Buffer& buffer) const {
  const auto first = std::ranges::find_if(nodes_, [&](const Node& node) {
    return node.effects.touches(buffer) ||
           (node.stmt.as<Allocate>() && overwrites(node.stmt, buffer));
  });
  return first == nodes_.end() || overwrites(first->stmt, buffer);
}

bool DependenceGraph::accumulates(int node, const Buffer& buffer) const {
  return only_adds_to(nodes_[node].stmt, buffer);
}

std::string describe(const Dependence& edge, const Stmt& from, const Stmt& to) {
  const int first = from.loc().line();
  const int second = to.loc().line();
  if (!edge.buffer) return cat("line ", second, " must follow line ", first);
  return cat("line ", second, edge.kind == Dependence::Kind::Flow ? " reads '" : " overwrites '",
             edge.buffer->name, "', which line ", first,
             edge.kind == Dependence::Kind::Anti ? " reads" : " writes");
}

}  // namespace tw
