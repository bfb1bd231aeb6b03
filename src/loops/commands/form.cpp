#include "loops/commands/form.h"

#include <algorithm>

#include "loops/commands/names.h"
#include "loops/nest/contraction.h"
#include "loops/nest/ranks.h"
#include "loops/sets/bounds.h"

namespace tw::loops {
namespace {

void check_bound(const Statement& s, size_t depth) {
  for (const Var& inner : s.vars(depth)) {
    if (uses(s.loops[depth].bound, inner)) {
      refuse("the bound of '", s.loops[depth].var.name(),
             "' is not affine, so it must stay inside '", inner.name(), "'");
    }
  }
}

void check_band(const Nest& nest, size_t at) {
  const Statement& s = nest.statements[at];
  const size_t depth = s.loops.size() - std::min<size_t>(s.loops.size(), 3);
  const auto is_in_band = [](const Loop& loop) { return loop.tag == Tag::Matrix; };
  const Span body = nest.body_of(at, depth);
  if (std::ranges::count_if(std::span(s.loops).subspan(depth), is_in_band) != 3 ||
      std::ranges::count_if(s.loops, is_in_band) != 3 || body.last - body.first != 1)
    refuse("tensorized loops must be the three innermost of ", s.name, ", and hold nothing else");
  Contraction::of(s, s.vars(depth));
  for (const Var& var : s.vars(depth)) {
    constexpr int64_t kLongest = 4096;
    const auto box = box_of(var, s.domain.without(all_but(s.vars(depth), var)));
    if (!box || as_int(box->count) > kLongest)
      refuse("'", var.name(), "' is too long for a tile; split it first");
  }
}

}  // namespace

void check_form(const Nest& nest) {
  for (size_t at = 0; at < nest.statements.size(); ++at) {
    const Statement& s = nest.statements[at];
    for (size_t depth = 0; depth < s.loops.size(); ++depth) {
      const Loop& loop = s.loops[depth];
      if (s.depth_of(loop.var.name()) != depth)
        refuse(s.name, " would be in two loops named '", loop.var.name(), "'");
      if (loop.bound) check_bound(s, depth);
    }
    if (std::ranges::count(s.loops, Tag::Matrix, &Loop::tag) > 0) check_band(nest, at);
  }
  if (is_over_ranks(nest)) check_ranks(nest);
}

}  // namespace tw::loops
