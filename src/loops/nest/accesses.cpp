#include "loops/nest/accesses.h"

#include <algorithm>

namespace tw::loops {
namespace {

void gather_reads(const Expr& root, const Expr& condition, std::vector<Access>& all) {
  struct Gatherer final : Visitor {
    Gatherer(Expr condition, std::vector<Access>& all)
        : condition(std::move(condition)), all(all) {}

    using Visitor::visit;
    void visit(const Expr& e) override {
      const auto* logic = e.type() == DType::Bool ? e.as<Binary>() : nullptr;
      if (const auto* op = e.as<Select>()) {
        visit(op->condition);
        gather_reads(op->if_true, both(condition, op->condition), all);
        gather_reads(op->if_false, both(condition, negation(op->condition)), all);
      } else if (logic && (logic->op == BinaryOp::And || logic->op == BinaryOp::Or)) {
        visit(logic->a);
        gather_reads(logic->b,
                     both(condition, logic->op == BinaryOp::And ? logic->a : negation(logic->a)),
                     all);
      } else {
        visit_children(e);
      }
      const auto* op = e.as<Load>();
      const auto repeats = [&](const Access& known) {
        return !known.writes && known.buffer == op->buffer && equal(known.indices, op->indices) &&
               equal(known.condition, condition);
      };
      if (op && std::ranges::none_of(all, repeats))
        all.push_back({op->buffer, op->indices, condition, true, false});
    }

    Expr condition;
    std::vector<Access>& all;
  };
  Gatherer(condition, all).visit(root);
}

}  // namespace

bool Access::is_affine() const { return std::ranges::all_of(indices, loops::is_affine); }

std::vector<Access> accesses_of(const Statement& s) {
  std::vector<Access> all{{s.target, s.indices, s.predicate, s.reduction.has_value(), true}};
  for (const Expr& index : s.indices) gather_reads(index, s.predicate, all);
  gather_reads(s.value, s.predicate, all);
  gather_reads(s.predicate, boolean(true), all);
  for (const Loop& loop : s.loops) {
    if (loop.bound) gather_reads(loop.bound, boolean(true), all);
  }
  return all;
}

std::vector<Access> accesses_of(const Statement& s, const Buffer& buffer) {
  std::vector<Access> all = accesses_of(s);
  std::erase_if(all, [&](const Access& access) { return access.buffer != buffer; });
  return all;
}

bool reads(const Expr& root, const Buffer& buffer) {
  return any_expr(root,
                  [&](const Expr& e) { return e.as<Load>() && e.as<Load>()->buffer == buffer; });
}

Substitution as_cell(const Vars& cell, const std::vector<Expr>& indices) {
  Substitution values;
  for (size_t axis = 0; axis < cell.size(); ++axis)
    values[cell[axis]] = cast(cell[axis].dtype(), indices[axis]);
  return values;
}

Expr same_cell(const std::vector<Expr>& a, const std::vector<Expr>& b) {
  Expr same = boolean(true);
  for (size_t axis = 0; axis < a.size(); ++axis) {
    if (is_affine(a[axis]) && is_affine(b[axis]))
      same = both(same, index_binary(BinaryOp::Eq, a[axis], b[axis]));
  }
  return same;
}

Vars cell_of(const Buffer& buffer, DType type) {
  Vars cell;
  for (int axis = 0; axis < buffer.rank(); ++axis) cell.emplace_back(cat(buffer->name, axis), type);
  return cell;
}

Set touched(const Set& instances, const Access& access, const Vars& cell) {
  Expr inside = same_cell(access.indices, {cell.begin(), cell.end()});
  for (size_t axis = 0; axis < cell.size(); ++axis) {
    if (is_affine(access.indices[axis])) continue;
    inside = both(inside, both(le(0, cell[axis]),
                               index_binary(BinaryOp::Lt, cell[axis], access.buffer->shape[axis])));
  }
  return instances & both(access.condition, inside);
}

Set footprint(const Nest& nest, Span span, const Buffer& buffer, const Vars& cell,
              bool only_writes) {
  Set cells = Set::nothing();
  for (const Statement& s : nest[span]) {
    for (const Access& access : accesses_of(s, buffer)) {
      if (access.writes || !only_writes)
        cells = cells | touched(s.domain, access, cell).without(s.vars(span.depth));
    }
  }
  return cells;
}

std::optional<Span> uses_of(const Nest& nest, const Buffer& buffer) {
  std::optional<Span> span;
  for (size_t at = 0; at < nest.statements.size(); ++at) {
    const Statement& s = nest.statements[at];
    if (accesses_of(s, buffer).empty()) continue;
    if (!span) span = {at, at, s.loops.size()};
    span->last = at + 1;
    span->depth = std::min(span->depth, shared_depth(nest.statements[span->first], s));
    // A loop's bound is read before the loop.
    for (size_t depth = 0; depth < span->depth; ++depth) {
      if (s.loops[depth].bound && reads(s.loops[depth].bound, buffer)) span->depth = depth;
    }
  }
  return span;
}

}  // namespace tw::loops
