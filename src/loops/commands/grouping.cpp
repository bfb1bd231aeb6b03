/// The commands that decide which statements share loops, and in what order.

#include <algorithm>

#include "loops/commands/shapes.h"
#include "loops/schedule.h"

namespace tw::loops {
namespace {

/// The child of the loop at `depth` that holds a statement.
Span part_at(const Nest& nest, size_t statement, size_t depth) {
  return nest.statements[statement].loops.size() > depth ? nest.body_of(statement, depth)
                                                         : Span{statement, statement + 1, depth};
}

/// Moves a span up, so that it starts at `place`.
Span move_up(Nest& nest, Span span, size_t place) {
  const auto at = [&](size_t i) { return nest.statements.begin() + static_cast<ptrdiff_t>(i); };
  std::rotate(at(place), at(span.first), at(span.last));
  return {place, place + span.last - span.first, span.depth};
}

/// Makes a loop the end of an earlier one beside it.
void merge(Nest& nest, Span first, Span second) {
  Loop loop = nest.loop_of(first);
  const Loop other = nest.loop_of(second);
  require_countable(loop);
  require_countable(other);
  if (loop.width != other.width) loop.width = 0;
  if (loop.tag == Tag::Serial) loop.tag = other.tag;
  second = move_up(nest, second, first.last);
  for (Statement& s : nest[second]) s.substitute({{other.var, loop.var}});
  for (Statement& s : nest[{first.first, second.last, 0}]) s.loops[first.depth - 1] = loop;
}

}  // namespace

void Schedule::order(Names parts) {
  apply(call("order", parts), [&](Nest& nest) {
    if (parts.size() < 2) refuse("name at least two statements");
    const auto find = [&](size_t i) { return statement_named(nest, parts[i]); };
    for (size_t i = parts.size() - 1; i-- > 0;) {
      for (size_t j = i + 1; j < parts.size(); ++j) {
        if (find(i) == find(j)) refuse("'", parts[i], "' is named twice");
        if (find(i) < find(j)) continue;
        const size_t depth = shared_depth(nest.statements[find(i)], nest.statements[find(j)]);
        move_up(nest, part_at(nest, find(i), depth), part_at(nest, find(j), depth).first);
      }
    }
    for (size_t i = 1; i < parts.size(); ++i) {
      if (find(i) < find(i - 1)) refuse("that order would cut a loop in two; distribute it first");
    }
  });
}

void Schedule::fuse(Name first, Name second) {
  apply(call("fuse", first, second), [&](Nest& nest) {
    auto [a, b] = two_loops(nest, first, second);
    if (b.first < a.first) std::swap(a, b);
    if (b.first < a.last)
      refuse("this joins loops that stand one after the other, and these do not");
    if (a.depth != b.depth) refuse("these loops are at the depths ", a.depth, " and ", b.depth);
    const std::string later = nest.statements[b.first].name;
    for (size_t depth = shared_depth(nest.statements[a.first], nest.statements[b.first]);
         depth < a.depth; ++depth)
      merge(nest, nest.body_of(a.first, depth), nest.body_of(statement_named(nest, later), depth));
  });
}

void Schedule::distribute(Name loop) {
  apply(call("distribute", loop), [&](Nest& nest) {
    for (const Span body : loops_named(nest, loop)) {
      for (const Span part : nest.children(body))
        nest.renew({part.first, part.last, body.depth - 1});
    }
  });
}

}  // namespace tw::loops
