#include <algorithm>
#include <numeric>

#include "analysis/boxes.h"
#include "analysis/effects.h"
#include "analysis/linear.h"
#include "analysis/roles.h"
#include "analysis/simplify.h"
#include "analysis/uniformity.h"
#include "ir/traverse.h"
#include "lower/canonical/canonical.h"
#include "lower/code.h"
#include "support/integer.h"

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

bool is_element_or_zero(const Expr& e) {
  if (const auto* choice = e.as<Select>())
    return is_element_or_zero(choice->if_true) && is_element_or_zero(choice->if_false);
  return is_zero(e) || (e.as<Load>() && e.as<Load>()->buffer.in(Scope::Global));
}

bool is_constant(const Expr& e) { return as_int(e).has_value(); }

/// A Parallel with the loops of constant length that it holds made part of it.
Parallel flattened(Parallel loop) {
  std::vector<Stmt> stmts = statements(loop.body);
  const Stmt last = stmts.empty() ? Stmt() : stmts.back();
  const auto* inner = last.as<For>();
  if (!inner || !is_constant(inner->extent) || inner->var.dtype() != DType::I32) return loop;
  loop.vars.push_back(inner->var);
  loop.extents.push_back(inner->extent);
  stmts.back() = inner->body;
  loop.body = block(stmts);
  return flattened(loop);
}

/// The values of a loop's variables at which it has come to `number`, if that counts its
/// iterations.
std::optional<Substitution> invert(const Parallel& loop, const Linear& counted, const Expr& number,
                                   int64_t size) {
  std::vector<size_t> order(loop.vars.size());
  std::iota(order.begin(), order.end(), 0);
  std::ranges::stable_sort(order, {}, [&](size_t i) { return counted.coefficient(loop.vars[i]); });
  Substitution values;
  int64_t step = 1;
  for (const size_t i : order) {
    const int64_t extent = *as_int(loop.extents[i]);
    if (extent > 1 && counted.coefficient(loop.vars[i]) != step) return std::nullopt;
    values[loop.vars[i]] = number / step % extent;
    step *= extent;
  }
  return step == size ? std::optional(values) : std::nullopt;
}

/// A nest that fills a shared tile from a tensor, as one Parallel in the tile's own shape. What a
/// guard leaves out must be set otherwise, unless the tile `was_cleared`.
Stmt over_its_tile(const Stmt& s, bool was_cleared, Facts& facts) {
  Parallel loop = flattened(*s.as<Parallel>());
  if (loop.wish || !std::ranges::all_of(loop.extents, is_constant)) return {};
  const Stmt body =
      !was_cleared ? loop.body : rewrite<If>(loop.body, [](If branch, const Stmt& at) {
        if (const auto store = branch.else_body ? std::nullopt : as_one_store(branch.then_body))
          branch.else_body = {
              at.loc(), Store{store->buffer, store->indices, constant(store->buffer->dtype, 0)}};
        return Stmt(at.loc(), branch);
      });
  const std::optional<Store> store = as_one_store(body);
  if (!store || !store->buffer.in(Scope::Shared) || effects_of(s).reads.contains(store->buffer) ||
      !is_element_or_zero(store->value))
    return {};
  const std::vector<int64_t> shape = store->buffer.static_shape();
  const auto number_of = [&](const std::vector<Expr>& indices) {
    Expr number = i32(0);
    for (size_t axis = 0; axis < shape.size(); ++axis)
      number = number * shape[axis] + cast(DType::I32, indices[axis]);
    return number;
  };
  const Linear counted = Linear::of(simplify(number_of(store->indices), facts));
  bool is_plain = false;
  Code code(s.loc(), facts);
  code.parallel(shape, [&](const std::vector<Expr>& point) {
    const auto values = invert(loop, counted, number_of(point), product(shape));
    if (!values) return;
    is_plain =
        std::ranges::equal(store->indices, point, [&](const Expr& index, const Expr& wanted) {
          return equal(simplify(cast(DType::I32, substitute(index, *values)), facts),
                       simplify(wanted, facts));
        });
    code.store(store->buffer, point, substitute(store->value, *values));
  });
  return is_plain ? simplify(code.finish(), facts) : Stmt();
}

std::optional<Copy> as_copy(const Parallel& loop) {
  const auto* guard = loop.body.as<If>();
  const bool is_guarded = guard && !guard->else_body;
  const std::optional<Store> store = as_one_store(is_guarded ? guard->then_body : loop.body);
  if (!store || loop.wish || !std::ranges::all_of(loop.extents, is_constant) ||
      (is_guarded && !only_guards(guard->condition, *store)))
    return std::nullopt;
  const Expr value = without_guards(store->value);
  const auto* read = value.as<Load>();
  if (!read) return std::nullopt;
  const auto from = box_of(loop, read->buffer, read->indices);
  const auto to = box_of(loop, store->buffer, store->indices);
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

/// Whether a loop has the shape of the tile that it stores to, and indexes it plainly.
bool is_over_its_tile(const Parallel& loop) {
  const std::optional<Store> store = as_one_store(loop.body);
  return store && equal(store->indices, {loop.vars.begin(), loop.vars.end()});
}

/// `second` goes on where `first` ends, along one axis of the tile.
std::optional<Copy> abut(Copy first, const Copy& second, const Facts& facts) {
  if (!is_load(first) || !is_load(second) || !first.destination.buffer.in(Scope::Shared))
    return std::nullopt;
  for (int axis = 0; axis < first.source.rank(); ++axis) {
    std::vector<Expr> corner(first.source.rank(), i32(0));
    corner[axis] = i32(first.source.shape[axis]);
    const auto continues = [&](const Region& a, const Region& b) {
      return a.buffer == b.buffer && a.axes == b.axes && a.shape.size() == b.shape.size() &&
             std::ranges::equal(a.at(corner), b.origin, [&](const Expr& x, const Expr& y) {
               return x.type() == y.type() && is_int(simplify(x - y, facts), 0);
             });
    };
    if (!continues(first.source, second.source) ||
        !continues(first.destination, second.destination))
      continue;
    std::vector<int64_t> rest = first.source.shape;
    rest[axis] = second.source.shape[axis];
    if (rest != second.source.shape) continue;
    first.destination.shape[axis] = first.source.shape[axis] += rest[axis];
    return first;
  }
  return std::nullopt;
}

/// Whether a copy finds in a buffer where to copy from or to.
bool is_place_in(const Buffer& buffer, const Copy& copy) {
  const auto reads_it = [&](const Expr& index) { return effects_of(index).reads.contains(buffer); };
  return std::ranges::any_of(copy.source.origin, reads_it) ||
         std::ranges::any_of(copy.destination.origin, reads_it);
}

class Recognizer {
 public:
  Recognizer(const Stmt& body, const Env& env)
      : body_(body), facts_(env.facts), uniformity_(body, {env.kernel.thread}) {}

  Stmt recognize(const Stmt& s) const {
    if (const auto* loop = s.as<For>(); loop && loop->body) {
      const Stmt joined = join_rows(*loop, s, facts_);
      return joined.same_as(s) ? s : recognize(joined);
    }
    if (s.as<Block>()) return join_neighbours(statements(s));
    if (!s.as<Parallel>() || uniformity_.observes_threads(s)) return s;
    if (const Stmt parts = one_tile_each(*s.as<Parallel>(), s.loc())) return parts;
    const Stmt reshaped =
        is_over_its_tile(*s.as<Parallel>()) ? Stmt() : over_its_tile(s, false, facts_);
    const Stmt& loop = reshaped ? reshaped : s;
    const std::optional<Copy> copy = as_copy(*loop.as<Parallel>());
    return copy ? Stmt(s.loc(), *copy) : loop;
  }

 private:
  /// A loop that only fills several shared tiles from tensors, as a loop for each.
  Stmt one_tile_each(const Parallel& loop, const SourceLoc& loc) const {
    const Effects effects = effects_of(loop.body);
    const auto is_in = [](Scope scope) { return [=](const Buffer& b) { return b.in(scope); }; };
    if (effects.writes.size() < 2 || !std::ranges::all_of(effects.writes, is_in(Scope::Shared)) ||
        !std::ranges::all_of(effects.reads, is_in(Scope::Global)) || contains<Update>(loop.body) ||
        contains<Print>(loop.body) || contains<Call>(loop.body) || contains<Instruction>(loop.body))
      return {};
    std::vector<Stmt> parts;
    for (const Buffer& tile : effects.writes) {
      const Stmt own = rewrite<Store>({loc, loop}, [&](const Store& store, const Stmt& s) {
        return store.buffer == tile ? s : Stmt();
      });
      parts.push_back(recognize(simplify(clone(own), facts_)));
      if (!parts.back().as<Copy>()) return {};
    }
    return block(parts);
  }

  Stmt join_neighbours(std::vector<Stmt> stmts) const {
    for (size_t i = 0; i + 1 < stmts.size(); ++i) {
      if (const Stmt both = joined(stmts[i], stmts[i + 1])) {
        stmts[i] = {};
        stmts[i + 1] = both;
      }
    }
    return block(stmts);
  }

  Stmt joined(const Stmt& first, const Stmt& second) const {
    if (const auto* fill = first.as<Fill>()) {
      const Buffer& tile = fill->destination.buffer;
      if (const auto* copy = second.as<Copy>(); copy && is_load(*copy)) {
        const bool replaces = copy->destination.buffer == tile && copy->destination.is_whole() &&
                              !is_place_in(tile, *copy);
        return replaces ? second : Stmt();
      }
      const bool clears = fill->destination.is_whole() && is_zero(fill->value) &&
                          second.as<Parallel>() && effects_of(second).writes == std::set{tile} &&
                          !uniformity_.observes_threads(second);
      const Stmt loop = clears ? over_its_tile(second, true, facts_) : Stmt();
      return loop ? recognize(loop) : loop;
    }
    const auto* in = first.as<Copy>();
    const auto* out = second.as<Copy>();
    if (!in || !out || !is_load(*in) || out->wish || is_place_in(in->destination.buffer, *out))
      return {};
    if (const auto longer = abut(*in, *out, facts_)) return {first.loc(), *longer};
    const Buffer& middle = in->destination.buffer;
    const bool passes_on = out->source.buffer == middle && in->destination.is_whole() &&
                           out->source.is_whole() && in->source.shape == out->destination.shape &&
                           middle->dtype == in->source.buffer->dtype &&
                           out->destination.buffer.in(Scope::Shared) &&
                           out->destination.is_whole() && is_used_twice(middle);
    return passes_on ? Stmt(first.loc(), Copy{in->source, out->destination}) : Stmt();
  }

  bool is_used_twice(const Buffer& tile) const {
    int copies = 0;
    const Stmt others = rewrite<Copy>(body_, [&](const Copy&, const Stmt& s) {
      return effects_of(s).touches(tile) && ++copies <= 2 ? Stmt() : s;
    });
    return !effects_of(others).touches(tile);
  }

  Stmt body_;
  Facts& facts_;
  Uniformity uniformity_;
};

}  // namespace

Stmt recognize_copies(const Stmt& body, const Env& env) {
  if (!env.options.automatic_barriers || is_scheduled_by_hand(body)) return body;
  const Recognizer recognizer(body, env);
  return rewrite_stmts(body, [&](const Stmt& s) { return recognizer.recognize(s); });
}

}  // namespace tw
