#include "lower/gpu/layout/extend_loops.h"

#include <algorithm>
#include <utility>

#include "analysis/boxes.h"
#include "analysis/simplify.h"
#include "ir/traverse.h"
#include "lower/gpu/layout/choose_layouts.h"

namespace tw {
namespace {

/// The box of their one shape in which a loop uses all its fragments, if it has a fixed place.
std::optional<Region> common_box(const LoopUses& loop) {
  const Use& first = loop.uses.front();
  const auto is_alike = [&](const Use& use) {
    return !use.reduction && use.places.size() == 1 && equal(use.places[0], first.places[0]) &&
           equal(use.fragment->shape, first.fragment->shape);
  };
  if (!std::ranges::all_of(loop.uses, is_alike) || first.fragment.rank() != std::ssize(loop.shape))
    return std::nullopt;
  const auto box = box_of(*loop.op, first.fragment, first.places[0]);
  for (int axis = 0; box && axis < first.fragment.rank(); ++axis) {
    const int64_t start = as_int(box->origin[axis]).value_or(-1);
    if (start < 0 || start + loop.shape[axis] > first.fragment.static_shape()[axis])
      return std::nullopt;
  }
  return box;
}

Parallel over_whole(Parallel loop, const Region& box, Facts& facts, const SourceLoc& loc) {
  Substitution shifted;
  Expr inside = boolean(true);
  for (size_t axis = 0; axis < loop.vars.size(); ++axis) {
    const Var whole(loop.vars[axis].name());
    const Expr own = whole - box.origin[axis];
    inside = both(inside, both(le(0, own), lt(own, loop.extents[axis])));
    shifted[std::exchange(loop.vars[axis], whole)] = own;
    facts.define_index(whole, loop.extents[axis] = box.buffer->shape[axis]);
  }
  loop.body = {loc, If{inside, substitute(clone(loop.body), shifted)}};
  return loop;
}

}  // namespace

Stmt extend_loops(const Stmt& body, const GpuEnv& env) {
  std::map<Buffer, FragmentLayout> anchors;
  for_each<Gemm>(body, [&](const Gemm& gemm) {
    for (const auto& [operand, layout] : demands_of(gemm))
      anchors.try_emplace((gemm.*operand).buffer, layout);
  });
  if (anchors.empty()) return body;
  std::map<const Parallel*, Region> parts;
  for (const LoopUses& loop : survey_loops(body, env)) {
    const auto is_misfit = [&](const Use& use) {
      return anchors.contains(use.fragment) &&
             !loop.follows(use, anchors.at(use.fragment), env.facts);
    };
    if (loop.op->layout || std::ranges::none_of(loop.uses, is_misfit)) continue;
    if (const auto box = common_box(loop)) parts.emplace(loop.op, *box);
  }
  if (parts.empty()) return body;
  return simplify(rewrite<Parallel>(body,
                                    [&](const Parallel& loop, const Stmt& s) {
                                      if (!parts.contains(&loop)) return s;
                                      return Stmt(s.loc(), over_whole(loop, parts.at(&loop),
                                                                      env.facts, s.loc()));
                                    }),
                  env.facts);
}

}  // namespace tw
