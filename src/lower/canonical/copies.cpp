#include <algorithm>
#include <numeric>

#include "analysis/boxes.h"
#include "analysis/effects.h"
#include "analysis/simplify.h"
#include "analysis/teams.h"
#include "analysis/uniformity.h"
#include "ir/traverse.h"
#include "lower/canonical/canonical.h"
#include "lower/code.h"

namespace tw {
namespace {

bool is_load(const Copy& copy) {
  return copy.source.buffer.in(Scope::Global) && !copy.destination.buffer.in(Scope::Global) &&
         !copy.wish;
}

/// `access`, if its test only keeps it within its tensor.
template <class Access>
bool only_guards(const Expr& test, const Access& access) {
  return has_bounds(access.buffer) && is_int(beyond_bounds(test, access.buffer, access.indices), 1);
}

Expr without_guards(const Expr& value) {
  const auto* choice = value.as<Select>();
  if (!choice || (!is_zero(choice->if_true) && !is_zero(choice->if_false))) return value;
  const bool passes = is_zero(choice->if_false);
  const Expr chosen = without_guards(passes ? choice->if_true : choice->if_false);
  const Expr test = passes ? choice->condition : simplify(negation(choice->condition), Facts());
  return chosen.as<Load>() && only_guards(test, *chosen.as<Load>()) ? chosen : value;
}

/// The same loop, with its variables in the order of the axes that they index.
Parallel in_order_of(const Parallel& loop, const std::vector<Expr>& indices) {
  const auto axis_of = [&](size_t i) {
    return std::ranges::find_if(indices,
                                [&](const Expr& index) { return uses(index, loop.vars[i]); });
  };
  std::vector<size_t> order(loop.vars.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, axis_of);
  Parallel result = loop;
  for (size_t i = 0; i < order.size(); ++i) {
    result.vars[i] = loop.vars[order[i]];
    result.extents[i] = loop.extents[order[i]];
  }
  return result;
}

std::optional<Copy> as_copy(const Parallel& loop) {
  const auto* guard = loop.body.as<If>();
  const bool is_guarded = guard && !guard->else_body;
  const std::optional<Store> store = as_one_store(is_guarded ? guard->then_body : loop.body);
  const auto is_constant = [](const Expr& e) { return as_int(e).has_value(); };
  if (!store || loop.wish || !std::ranges::all_of(loop.extents, is_constant) ||
      (is_guarded && !only_guards(guard->condition, *store)))
    return std::nullopt;
  const Expr value = without_guards(store->value);
  const auto* read = value.as<Load>();
  if (!read) return std::nullopt;
  const Parallel ordered = in_order_of(loop, store->indices);
  const auto from = box_of(ordered, read->buffer, read->indices);
  const auto to = box_of(ordered, store->buffer, store->indices);
  if (!from || !to) return std::nullopt;
  const auto& [tensor, tile] =
      to->buffer.in(Scope::Global) ? std::pair(*to, *from) : std::pair(*from, *to);
  return has_bounds(tensor.buffer) && tile.buffer.in(Scope::Shared) && tile.is_whole()
             ? std::optional(Copy{*from, *to})
             : std::nullopt;
}

/// A loop in which each iteration copies the next rows of a shared tile, until it is full.
Stmt join_rows(const For& loop, const Stmt& s, Facts& facts) {
  std::vector<Stmt> names = statements(loop.body);
  const Stmt last = names.back();
  names.pop_back();
  const auto* copy = last.as<Copy>();
  if (!copy || !is_load(*copy) || loop.stages > 0 || loop.var.dtype() != DType::I32 ||
      !std::ranges::all_of(names, [](const Stmt& name) { return name.as<Let>() != nullptr; }))
    return s;
  const Region& part = copy->destination;
  const Buffer& tile = part.buffer;
  const int64_t rows = part.extent_on(0);
  bool fills = tile.in(Scope::Shared) && !effects_of(s).reads.contains(tile) &&
               equal(loop.extent * rows, tile->shape[0]) &&
               can_prove(eq(cast(DType::I32, part.origin[0]), loop.var * rows), facts);
  for (int axis = 1; axis < tile.rank(); ++axis)
    fills &= is_int(part.origin[axis], 0) && is_int(tile->shape[axis], part.extent_on(axis));
  if (!fills) return s;

  Code code(last.loc(), facts);
  code.parallel(tile.static_shape(), [&](const std::vector<Expr>& point) {
    std::vector<Expr> within;
    for (const int axis : part.axes) within.push_back(axis == 0 ? point[0] % rows : point[axis]);
    const Expr value = cast(tile->dtype, load(copy->source.buffer, copy->source.at(within)));
    code.add(substitute(block({block(names), {last.loc(), Store{tile, point, value}}}),
                        {{loop.var, point[0] / rows}}));
  });
  return simplify(code.finish(), facts);
}

/// Joins a load into a tile with the copy that follows and takes all of it on to a shared tile.
Stmt forward_tiles(const Stmt& body) {
  const auto is_used_twice = [&](const Buffer& tile) {
    int copies = 0;
    const Stmt others = rewrite<Copy>(body, [&](const Copy&, const Stmt& s) {
      return effects_of(s).touches(tile) && ++copies <= 2 ? Stmt() : s;
    });
    return !effects_of(others).touches(tile);
  };
  return rewrite<Block>(body, [&](const Block& op, const Stmt&) {
    std::vector<Stmt> stmts = op.stmts;
    for (size_t i = 0; i + 1 < stmts.size(); ++i) {
      const auto* in = stmts[i].as<Copy>();
      const auto* out = stmts[i + 1].as<Copy>();
      if (!in || !out || !is_load(*in) || out->wish) continue;
      const Buffer& middle = in->destination.buffer;
      if (out->source.buffer == middle && in->destination.is_whole() && out->source.is_whole() &&
          in->source.shape == out->destination.shape && middle->dtype == in->source.buffer->dtype &&
          out->destination.buffer.in(Scope::Shared) && out->destination.is_whole() &&
          is_used_twice(middle)) {
        stmts[i + 1] = {stmts[i].loc(), Copy{in->source, out->destination}};
        stmts[i] = {};
      }
    }
    return block(stmts);
  });
}

}  // namespace

Stmt recognize_copies(const Stmt& body, Context& context) {
  if (!context.options.automatic_barriers || is_scheduled_by_hand(body)) return body;
  const Uniformity uniformity(body, {context.kernel.thread});
  return forward_tiles(rewrite_stmts(body, [&](Stmt s) {
    if (const auto* loop = s.as<For>(); loop && loop->body)
      s = join_rows(*loop, Stmt(s), context.facts);
    const auto copy = s.as<Parallel>() && !uniformity.observes_threads(s)
                          ? as_copy(*s.as<Parallel>())
                          : std::nullopt;
    return copy ? Stmt(s.loc(), *copy) : s;
  }));
}

}  // namespace tw
