#include "loops/nest/ranks.h"

#include <algorithm>

#include "analysis/linear.h"
#include "ir/traverse.h"
#include "loops/commands/names.h"
#include "loops/nest/dependences.h"

namespace tw::loops {
namespace {

/// The indices on an axis, less `scale` times the owner.
struct Spread {
  int64_t scale, least, most;
};

std::optional<Spread> spread_of(const Statement& s, int axis) {
  const Expr& index = s.indices[axis];
  const Linear owner = Linear::of(s.owner);
  if (!is_affine(index) || owner.terms.empty()) return std::nullopt;
  const auto& [term, factor] = *owner.terms.begin();
  const int64_t scale = Linear::of(cast(s.owner.dtype(), index)).coefficient(term) / factor;
  const Expr rest = index_binary(BinaryOp::Sub, index, s.owner * scale);
  const auto least = s.domain.least(rest), most = s.domain.greatest(rest);
  return scale > 0 && least && most ? std::optional<Spread>({scale, *least, *most}) : std::nullopt;
}

std::optional<Slab> slab_on(const std::vector<const Statement*>& writers, int axis) {
  std::optional<Spread> all;
  for (const Statement* s : writers) {
    const std::optional<Spread> own = spread_of(*s, axis);
    if (!own || (all && all->scale != own->scale)) return std::nullopt;
    all = {own->scale, std::min(own->least, all.value_or(*own).least),
           std::max(own->most, all.value_or(*own).most)};
  }
  if (all->most - all->least >= all->scale) return std::nullopt;
  return Slab{axis, all->scale, all->least};
}

}  // namespace

void Halo::add(const Halo& other) {
  *this = {std::min(least, other.least), std::max(most, other.most),
           is_everything || other.is_everything};
}

bool is_over_ranks(const Nest& nest) {
  return std::ranges::any_of(nest.statements, [](const Statement& s) { return bool(s.owner); });
}

std::map<Buffer, Slab> slabs_of(const Nest& nest) {
  std::map<Buffer, std::vector<const Statement*>> writers;
  for (const Statement& s : nest.statements) {
    if (s.owner && !nest.temporaries.contains(s.target) && !s.domain.is_empty())
      writers[s.target].push_back(&s);
  }
  std::map<Buffer, Slab> slabs;
  for (const auto& [tensor, all] : writers) {
    std::optional<Slab> slab;
    for (int axis = 0; axis < tensor.rank() && !slab; ++axis) slab = slab_on(all, axis);
    if (!slab) {
      refuse("each rank must write a slab of '", tensor->name,
             "' of its own, but no index of it rises with the ", "loop alike in ",
             join(all, " and ", [](const Statement* s) { return s->name; }));
    }
    slabs[tensor] = *slab;
  }
  return slabs;
}

void check_ranks(const Nest& nest) {
  for (const Statement& s : nest.statements) {
    const auto is_foreign = [&](const Expr& e) {
      return e.as<Variable>() && std::ranges::count(s.loops, Var::from(e), &Loop::var) == 0 &&
             std::ranges::any_of(nest.statements, [&](const Statement& other) {
               return std::ranges::count(other.loops, Var::from(e), &Loop::var) > 0;
             });
    };
    if (s.owner && any_expr(s.owner, is_foreign))
      refuse(s.name, " would stand outside the loop that ranks share");
  }
  slabs_of(nest);
  for (size_t at = 0; at < nest.statements.size(); ++at) {
    const Statement& s = nest.statements[at];
    if (!nest.temporaries.contains(s.target) || halo_of(nest, at, nest.all()).is_empty()) continue;
    refuse("other ranks would need what ", s.name, " writes to the temporary '", s.target->name,
           "'; make that a parameter, so that it can be symmetric");
  }
}

Halo halo_of(const Nest& nest, size_t writer, Span readers) {
  const Statement& source = nest.statements[writer];
  Halo halo;
  for (size_t at = readers.first; at < readers.last && source.owner; ++at) {
    const Statement sink = twin_of(nest.statements[at]);
    const Expr is_later = both(precedes(nest.time_of(writer), time_as(nest, at, sink)),
                               same_iteration(source, sink, readers.depth));
    for (const Access& read : accesses_of(sink, source.target)) {
      if (!read.reads) continue;
      const Set pairs = source.domain & sink.domain & is_later & source.predicate & read.condition &
                        same_cell(source.indices, read.indices);
      if (pairs.is_empty()) continue;
      const auto least = sink.owner ? pairs.least(sink.owner - source.owner) : std::nullopt;
      const auto most = least ? pairs.greatest(sink.owner - source.owner) : std::nullopt;
      halo.add(most ? Halo{*least, *most} : Halo{.is_everything = true});
    }
  }
  return halo;
}

}  // namespace tw::loops
