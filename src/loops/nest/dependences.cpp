#include "loops/nest/dependences.h"

#include <algorithm>
#include <utility>

#include "analysis/simplify.h"

namespace tw::loops {
namespace {

enum class Order : uint8_t {
  Serial,
  Certain,
  /// Also, a tensorized band reads its operands before it stores anything.
  CertainForOperands,
};

Expr comes_first(const Time& a, const Time& b, Order order) {
  Expr earlier = boolean(false);
  Expr tied = boolean(true);
  for (size_t d = 0; d < std::min(a.levels.size(), b.levels.size()); ++d) {
    const Time::Level& level = a.levels[d];
    if (level.loop != b.levels[d].loop) break;
    if (level.tag == Tag::Matrix && order == Order::CertainForOperands)
      return either(earlier, tied);
    if (order == Order::Serial || !is_concurrent(level.tag))
      earlier =
          either(earlier, both(tied, index_binary(BinaryOp::Lt, level.value, b.levels[d].value)));
    tied = both(tied, index_binary(BinaryOp::Eq, level.value, b.levels[d].value));
  }
  return a.position < b.position ? either(earlier, tied) : earlier;
}

struct Clash {
  Access first, second;

  Expr where() const {
    Expr meet = both(first.condition, second.condition);
    for (size_t axis = 0; axis < first.indices.size(); ++axis) {
      // An index that may be anything still needs an axis to be on.
      if (!is_affine(first.indices[axis])) meet = both(meet, lt(0, first.buffer->shape[axis]));
    }
    return both(meet, same_cell(first.indices, second.indices));
  }
};

std::vector<Clash> clashes(const Statement& source, const Statement& sink, bool with_terms) {
  const bool commute = !with_terms && source.reduction && source.reduction == sink.reduction;
  const std::vector<Access> later = accesses_of(sink);
  std::vector<Clash> all;
  for (const Access& a : accesses_of(source)) {
    for (const Access& b : later) {
      if (a.buffer == b.buffer && (a.writes || b.writes) && !(commute && a.writes && b.writes))
        all.push_back({a, b});
    }
  }
  return all;
}

bool is_exact(const Statement& s, const Access& access) {
  return access.is_affine() && is_affine(access.condition) &&
         std::ranges::none_of(s.loops,
                              [](const Loop& loop) { return static_cast<bool>(loop.bound); });
}

std::string instance(const Witness::Instance& at) {
  const auto equation = [](const auto& index) { return cat(index.first, '=', index.second); };
  return cat(at.statement, '(', join(at.iteration, ", ", equation), ')');
}

}  // namespace

Statement twin_of(const Statement& s) {
  Statement twin = s;
  Substitution fresh;
  for (Loop& loop : twin.loops) {
    const Var old = std::exchange(loop.var, Var(loop.var.name(), loop.var.type()));
    fresh[old] = loop.var;
  }
  twin.substitute(fresh);
  return twin;
}

Time time_as(const Nest& nest, size_t at, const Statement& twin) {
  Time time = nest.time_of(at);
  for (size_t d = 0; d < time.levels.size(); ++d) time.levels[d].value = twin.loops[d].var;
  return time;
}

Expr precedes(const Time& a, const Time& b) { return comes_first(a, b, Order::Serial); }

Expr same_iteration(const Statement& s, const Statement& twin, size_t depth) {
  const Vars own = s.vars(0, depth);
  const Vars other = twin.vars(0, depth);
  return same_cell({own.begin(), own.end()}, {other.begin(), other.end()});
}

Witness witness_of(const Nest& nest, const Set& pairs, const Statement& source, const Access& first,
                   const Statement& sink, const Access& second) {
  Vars needed = source.vars();
  for (const Var& var : sink.vars()) needed.push_back(var);
  const Substitution point = pairs.example(needed);
  const auto value = [&](const Expr& e) { return as_int(simplify(substitute(e, point), Facts())); };
  const auto place = [&](const Statement& s, const Access& access) {
    Witness::Instance at{s.name, s.loc, {}, access.writes};
    for (const auto& [name, index] : s.iteration) {
      if (const auto known = value(index)) at.iteration.emplace_back(name, *known);
    }
    return at;
  };

  Witness witness{place(source, first), place(sink, second), first.buffer->name, {}, {}};
  const auto temporary = nest.temporaries.find(first.buffer);
  for (int axis = temporary != nest.temporaries.end() ? temporary->second.hidden_axes : 0;
       axis < first.buffer.rank(); ++axis) {
    const Expr& index = (is_affine(first.indices[axis]) ? first : second).indices[axis];
    witness.cell.push_back(is_affine(index) ? value(index) : std::nullopt);
  }
  witness.is_certain = is_exact(source, first) && is_exact(sink, second);
  for (const auto& [var, size] : point) {
    if (std::ranges::count(needed, var) == 0) witness.sizes.emplace_back(var.name(), *as_int(size));
  }
  return witness;
}

std::string to_string(const Witness& w) {
  const auto index = [](const std::optional<int64_t>& i) { return i ? text(*i) : "?"; };
  const auto equation = [](const auto& size) { return cat(size.first, " = ", size.second); };
  return cat(w.sizes.empty() ? "" : cat("with ", join(w.sizes, " and ", equation), ", "),
             instance(w.source),
             w.displaces       ? " overwrites "
             : w.source.writes ? " writes "
                               : " reads ",
             w.buffer, '[', join(w.cell, ", ", index), "], which ", instance(w.sink),
             w.is_certain ? "" : " perhaps", w.sink.writes ? " then writes" : " then reads");
}

void stamp(Nest& nest) {
  for (size_t at = 0; at < nest.statements.size(); ++at)
    nest.statements[at].stamp = nest.time_of(at);
}

std::optional<Witness> find_broken_dependence(const Nest& nest, bool has_new_cells) {
  const std::vector<Statement>& all = nest.statements;
  std::vector<std::optional<Statement>> twins(all.size());
  for (size_t from = 0; from < all.size(); ++from) {
    for (size_t to = 0; to < all.size(); ++to) {
      const Statement& source = all[from];
      if (clashes(source, all[to], false).empty()) continue;
      const Statement& sink = twins[to] ? *twins[to] : twins[to].emplace(twin_of(all[to]));
      std::map<Order, Set> uncertain;
      for (const Clash& clash : clashes(source, sink, false)) {
        const Order order = clash.first.writes ? Order::Certain : Order::CertainForOperands;
        const Expr is_first = comes_first(nest.time_of(from), time_as(nest, to, sink), order);
        if (!has_new_cells && equal(is_first, comes_first(source.stamp, sink.stamp, order)))
          continue;
        if (!uncertain.contains(order)) {
          uncertain[order] =
              (Set(precedes(source.stamp, sink.stamp)) - is_first) & source.domain & sink.domain;
        }
        if (const Set broken = uncertain[order] & clash.where(); !broken.is_empty())
          return witness_of(nest, broken, source, clash.first, sink, clash.second);
      }
    }
  }
  return std::nullopt;
}

Set conflicts(const Statement& source, const Statement& sink, bool with_terms) {
  Expr any = boolean(false);
  for (const Clash& clash : clashes(source, sink, with_terms)) any = either(any, clash.where());
  return is_int(any, 0) ? Set::nothing() : source.domain & sink.domain & any;
}

Set exposed(const Nest& nest, Span span, size_t reader, const Access& read, const Time* since) {
  const Statement& s = nest.statements[reader];
  Set open = s.domain & read.condition;
  for (size_t at = span.first; at < span.last && read.is_affine(); ++at) {
    const Statement& writer = nest.statements[at];
    if (writer.target != read.buffer || !is_int(writer.predicate, 1) ||
        !std::ranges::all_of(writer.indices, is_affine))
      continue;
    // Of a loop with a bound, only the iteration that the reader is in is known to run.
    size_t depth = span.depth;
    for (size_t d = depth; d < writer.loops.size(); ++d)
      depth = writer.loops[d].bound ? d + 1 : depth;
    if (depth > shared_depth(writer, s)) continue;

    const Statement twin = twin_of(writer);
    const Time time = time_as(nest, at, twin);
    const Set covers = twin.domain & same_iteration(s, twin, depth) &
                       same_cell(twin.indices, read.indices) & precedes(time, nest.time_of(reader));
    open =
        open - (since != nullptr ? covers & precedes(*since, time) : covers).without(twin.vars());
  }
  return open;
}

bool has_exposed_reads(const Nest& nest, Span span, const Buffer& buffer) {
  for (size_t at = span.first; at < span.last; ++at) {
    for (const Access& access : accesses_of(nest.statements[at], buffer)) {
      if (access.reads && !exposed(nest, span, at, access).is_empty()) return true;
    }
  }
  return false;
}

bool carries_terms(const Nest& nest, size_t statement, size_t depth) {
  const Statement& s = nest.statements[statement];
  return s.reduction &&
         std::ranges::any_of(nest[nest.body_of(statement, depth)], [&](const Statement& other) {
           if (other.target != s.target || !other.reduction) return false;
           const Statement twin = twin_of(other);
           const Expr apart = ne(s.loops[depth].var, twin.loops[depth].var);
           return !(s.domain & twin.domain & same_cell(s.indices, twin.indices) &
                    same_iteration(s, twin, depth) & apart)
                       .is_empty();
         });
}

}  // namespace tw::loops
