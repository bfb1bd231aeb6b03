/// The commands that change the variables of loops.

#include "loops/commands/shapes.h"

#include <algorithm>

#include "loops/schedule.h"

namespace tw::loops {
namespace {

/// Far from overflowing an int32, even when a few are multiplied by indices.
constexpr int64_t kLargestNumber = int64_t{1} << 24;

void require_modest(int64_t number, int64_t least = -kLargestNumber) {
  if (number < least || number > kLargestNumber)
    refuse(number, " is not between ", least, " and ", kLargestNumber);
}

/// Gives a loop a new variable, of which `old` makes the former one.
void renumber(Nest& nest, Span body, const std::function<Expr(const Var&)>& old) {
  const Loop former = nest.loop_of(body);
  require_countable(former);
  const Loop loop{Var(former.var.name(), nest.index_type), former.tag};
  for (Statement& s : nest[body]) {
    s.loops[body.depth - 1] = loop;
    s.substitute({{former.var, old(loop.var)}});
  }
}

/// Puts the loops of a chain in their places in the order of its names.
void permute(Nest& nest, const Chain& chain) {
  std::vector<size_t> places = chain.depths;
  std::ranges::sort(places);
  if (places == chain.depths) return;
  nest.isolate(chain.body, chain.top());
  for (Statement& s : nest[chain.body]) {
    const std::vector<Loop> former = s.loops;
    for (size_t i = 0; i < places.size(); ++i) {
      if (former[places[i]].tag == Tag::Matrix) require_countable(former[places[i]]);
      s.loops[places[i]] = former[chain.depths[i]];
    }
  }
}

}  // namespace

void require_countable(const Loop& loop) {
  if (loop.bound)
    refuse("the bound of '", loop.var.name(), "' is not affine, so it must stay whole");
  if (loop.tag == Tag::Matrix)
    refuse("'", loop.var.name(), "' is tensorized, so it must stay as it is");
}

void split_loop(Nest& nest, Span body, int64_t size, std::string outer, std::string inner) {
  const Loop former = nest.loop_of(body);
  require_countable(former);
  require_modest(size, 1);
  const auto named = [&](const std::string& given, const char* suffix) {
    if (!given.empty() && !is_name(given)) refuse("'", given, "' cannot be the name of a loop");
    return Var(given.empty() ? former.var.name() + suffix : given, nest.index_type);
  };
  const bool keeps_outside = is_grid(former.tag);
  const Loop tiles{.var = named(outer, "_outer"),
                   .tag = keeps_outside ? former.tag : Tag::Serial,
                   .counts_tiles = true};
  const Loop points{.var = named(inner, "_inner"),
                    .tag = keeps_outside ? Tag::Serial : former.tag,
                    .width = size};
  for (Statement& s : nest[body]) {
    s.loops[body.depth - 1] = points;
    s.loops.insert(s.loops.begin() + static_cast<ptrdiff_t>(body.depth) - 1, tiles);
    s.substitute({{former.var, tiles.var * size + points.var}});
    s.domain = s.domain & both(le(0, points.var), lt(points.var, size));
  }
}

void Schedule::split(Name loop, int64_t size, Name outer, Name inner) {
  const bool is_named = !outer.empty() || !inner.empty();
  apply(is_named ? call("split", loop, size, outer, inner) : call("split", loop, size),
        [&](Nest& nest) {
          for (const Span body : loops_named(nest, loop))
            split_loop(nest, body, size, outer, inner);
        });
}

void Schedule::tile(Names loops, const std::vector<int64_t>& sizes) {
  apply(call("tile", loops, sizes), [&](Nest& nest) {
    if (loops.size() != sizes.size()) refuse("each loop needs one size");
    for_each_chain(nest, loops, [&](const Chain& chain) {
      nest.isolate(chain.body, chain.top());
      // The loops of tiles go to the top one by one, and push the others down.
      Span body = chain.body;
      for (size_t i = 0; i < loops.size(); ++i) {
        const std::string name = loops[i].substr(loops[i].find('.') + 1);
        body.depth = *nest.statements[body.first].depth_of(name) + 1;
        split_loop(nest, body, sizes[i], "", "");
        for (Statement& s : nest[body]) {
          const auto at = [&](size_t depth) {
            return s.loops.begin() + static_cast<ptrdiff_t>(depth);
          };
          std::rotate(at(chain.top() + i), at(body.depth - 1), at(body.depth));
        }
      }
    });
  });
}

void Schedule::interchange(Name a, Name b) {
  apply(call("interchange", a, b), [&](Nest& nest) {
    for_each_chain(nest, {a, b}, [&](Chain chain) {
      std::ranges::sort(chain.depths, std::greater());
      permute(nest, chain);
    });
  });
}

void Schedule::reorder(Names loops) {
  apply(call("reorder", loops), [&](Nest& nest) {
    for_each_chain(nest, loops, [&](const Chain& chain) { permute(nest, chain); });
  });
}

void Schedule::shift(Name loop, int64_t by) {
  apply(call("shift", loop, by), [&](Nest& nest) {
    require_modest(by);
    for (const Span body : loops_named(nest, loop))
      renumber(nest, body, [&](const Var& later) { return later - by; });
  });
}

void Schedule::reverse(Name loop) {
  apply(call("reverse", loop), [&](Nest& nest) {
    for (const Span body : loops_named(nest, loop))
      renumber(nest, body, [](const Var& negated) { return 0 - negated; });
  });
}

void Schedule::skew(Name by, Name loop, int64_t factor) {
  apply(call("skew", by, loop, factor), [&](Nest& nest) {
    require_modest(factor);
    for_each_chain(nest, {by, loop}, [&](const Chain& chain) {
      const Loop other = nest.statements[chain.body.first].loops[chain.depths[0]];
      require_countable(other);
      nest.isolate(chain.body, chain.depths[1]);
      renumber(nest, {chain.body.first, chain.body.last, chain.depths[1] + 1},
               [&](const Var& sum) { return sum - other.var * factor; });
    });
  });
}

}  // namespace tw::loops
