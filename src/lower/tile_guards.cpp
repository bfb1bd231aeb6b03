#include "lower/tile_guards.h"

#include <algorithm>
#include <set>
#include <span>
#include <utility>

#include "analysis/effects.h"
#include "analysis/simplify.h"
#include "ir/operators.h"
#include "ir/traverse.h"
#include "lower/code.h"

namespace tw {
namespace {

/// A variable that can get this large is limited by nothing but its type.
constexpr int64_t kOpenEnded = 1 << 20;

Print overrun(const Buffer& tile, const std::vector<Expr>& shape, std::span<const Expr> indices) {
  const std::string& name = tile->name;
  Print report{.texts = {cat("an index is outside the tile '", name, "', whose shape is (",
                             join(shape), ')')},
               .fails = true,
               .goes_on = true};
  for (const Expr& index : indices) {
    report.texts.push_back(report.values.empty() ? cat("out of bounds: ", name, '[') : ", ");
    report.values.push_back(cast(DType::I64, index));
  }
  report.texts.push_back(cat("], but ", name, " has the shape [", join(shape), ']'));
  return report;
}

/// Data, arguments, and the indices of loops whose lengths come from those.
Taint decided_by_call(const Stmt& body, const Facts& facts) {
  const auto is_given = [&facts](const Expr& e) {
    if (!e.as<Variable>() || is_float(e.dtype())) return e.as<Load>() != nullptr;
    return bytes(e.dtype()) < 4 || !facts.range(e).within(-kOpenEnded, kOpenEnded);
  };
  const Taint given(body, is_given);
  std::set<const void*> indices;
  for_each<For>(body, [&](const For& loop) {
    if (given.reaches(loop.extent)) indices.insert(loop.var.id());
  });
  return {body, [=](const Expr& e) { return is_given(e) || indices.contains(e.id()); }};
}

class TileGuard final : public Mutator {
 public:
  TileGuard(const Stmt& body, const Facts& facts)
      : facts_(facts.branch()), by_call_(decided_by_call(body, facts)) {}

  using Mutator::mutate;
  Expr mutate(const Expr& original) override {
    if (const auto* op = original.as<Select>()) {
      const Expr condition = mutate(op->condition);
      const Expr if_true = under(condition, op->if_true);
      return select(condition, if_true, under(negation(condition), op->if_false));
    }
    if (const auto* op = original.as<Binary>();
        op && original.type() == DType::Bool &&
        (op->op == BinaryOp::And || op->op == BinaryOp::Or)) {
      const Expr a = mutate(op->a);
      return binary(op->op, a, under(op->op == BinaryOp::And ? a : negation(a), op->b));
    }
    Expr e = mutate_children(original);
    const int lanes = e.type().lanes;
    if (const auto* op = e.as<Load>()) return load(op->buffer, confined(*op, lanes), lanes);
    if (const auto* op = e.as<Address>()) return address(op->buffer, confined(*op, 1));
    return e;
  }

  Stmt mutate(const Stmt& s) override {
    std::vector<Stmt> outer = std::exchange(tests_, {});
    const SourceLoc around = std::exchange(loc_, s.loc());
    const Stmt guarded = statement(s);
    loc_ = around;
    return block({block(std::exchange(tests_, std::move(outer))), guarded});
  }

 private:
  Stmt statement(const Stmt& original) {
    if (const auto* op = original.as<If>()) {
      const Expr condition = mutate(op->condition);
      const Stmt then_body = given(condition, op->then_body);
      return {loc_, If{condition, then_body, given(negation(condition), op->else_body)}};
    }
    Stmt s = mutate_children(original);
    if (const auto* op = s.as<Store>()) return write(*op);
    if (const auto* op = s.as<Update>()) return write(*op);
    const auto* loop = s.as<While>();
    if (!loop || tests_.empty()) return s;
    const Stmt leave(loc_, If{negation(loop->condition), {loc_, Jump{true}}});
    return {loc_,
            While{boolean(true), block({block(std::exchange(tests_, {})), leave, loop->body})}};
  }

  template <class Op>
  Stmt write(Op op) {
    op.indices = confined(op, op.value.type().lanes);
    return {loc_, op};
  }

  template <class Node>
  Node given(const Expr& condition, const Node& node) {
    const Facts::Given scope(facts_, simplify(condition, facts_));
    return mutate(node);
  }

  /// A part of an expression that is evaluated only on a condition.
  Expr under(const Expr& condition, const Expr& e) {
    const Expr outer = std::exchange(reached_, both(reached_, condition));
    Expr result = given(condition, e);
    reached_ = outer;
    return result;
  }

  template <class Access>
  std::vector<Expr> confined(const Access& access, int lanes) {
    const Buffer& tile = access.buffer;
    std::vector<Expr> indices = access.indices;
    if (tile.in(Scope::Global) || tile->unguarded) return indices;
    // The axes in front of the program's own are the compiler's to keep in range.
    const std::vector<Expr>& shape = tile->made_from ? tile->made_from->shape : tile->shape;
    const int first = std::max(0, tile.rank() - static_cast<int>(shape.size()));
    for (int axis = first; axis < tile.rank(); ++axis) {
      Expr& index = indices[axis];
      const bool has_lanes = axis + 1 == tile.rank() && !(tile->panels && tile->panels->transposed);
      const int64_t last = *as_int(tile->shape[axis]) - (has_lanes ? lanes : 1);
      if (facts_.range(index).within(0, last) || !by_call_.reaches(index)) continue;
      const Expr inside = simplify(both(le(0, index), le(index, last)), facts_);
      if (is_int(inside, 1)) continue;
      const Stmt report(loc_, overrun(tile, shape, std::span(access.indices).subspan(first)));
      tests_.emplace_back(loc_, If{both(reached_, negation(inside)), report});
      index = select(inside, index, constant(index.type(), 0));
    }
    return indices;
  }

  Facts facts_;
  Taint by_call_;
  SourceLoc loc_;
  Expr reached_ = boolean(true);
  std::vector<Stmt> tests_;  ///< To stand before the current statement.
};

/// The accesses to tiles that each iteration makes, at places that are only the loop's indices.
std::vector<Access> plain_walks(const Parallel& loop) {
  const auto* store = loop.body.as<Store>();
  if (!store) return {};
  std::vector<Access> walks{{store->buffer, store->indices, true}};
  const auto* converted = store->value.as<Cast>();
  if (const auto* op = (converted ? converted->value : store->value).as<Load>())
    walks.push_back({op->buffer, op->indices, false});
  std::erase_if(walks, [](const Access& walk) {
    return walk.buffer.in(Scope::Global) || walk.buffer->unguarded || walk.buffer->made_from ||
           std::ranges::any_of(walk.indices, [](const Expr& e) { return reads_memory(e); });
  });
  return walks;
}

}  // namespace

Stmt fit_loops_to_tiles(const Stmt& body, Facts& facts) {
  return rewrite<Parallel>(body, [&](Parallel loop, const Stmt& s) {
    Code code(s.loc(), facts);
    for (const Access& walk : plain_walks(loop)) {
      for (size_t i = 0; i < loop.vars.size(); ++i) {
        const auto axis = std::ranges::find(walk.indices, loop.vars[i].id(), &Expr::id);
        if (axis == walk.indices.end() || as_int(loop.extents[i])) continue;
        const int64_t size = walk.buffer.static_shape()[axis - walk.indices.begin()];
        if (facts.range(loop.extents[i]).max <= size) continue;
        Substitution first;
        Expr overruns = lt(size, loop.extents[i]);
        for (size_t j = 0; j < loop.vars.size(); ++j) {
          first[loop.vars[j]] = constant(loop.vars[j].type(), j == i ? size : 0);
          if (j != i) overruns = both(overruns, lt(0, loop.extents[j]));
        }
        const Stmt report(s.loc(), overrun(walk.buffer, walk.buffer->shape, walk.indices));
        code.when(overruns, [&] { code.add(substitute(report, first)); });
        loop.extents[i] = min(loop.extents[i], size);
      }
    }
    code.add(loop);
    return code.finish();
  });
}

Stmt guard_tiles(const Stmt& body, const Facts& facts) {
  return TileGuard(body, facts).mutate(body);
}

}  // namespace tw
