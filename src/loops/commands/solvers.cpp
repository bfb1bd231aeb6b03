/// The commands that look for a skew or a shift. Where there is none, they are refused as the
/// command that they prepare for would be.

#include <algorithm>

#include "loops/commands/names.h"
#include "loops/schedule.h"

namespace tw::loops {
namespace {

/// Dependent pairs of instances in one iteration of the loops above `depth`.
struct Dependence {
  Vars source, sink;
  Set pairs;

  Expr distance(size_t depth) const { return sink[depth] - source[depth]; }
};

std::vector<Dependence> dependences(Nest nest, Span from, Span to, size_t depth) {
  stamp(nest);
  std::vector<Dependence> all;
  for (const Statement& later : nest[to]) {
    const Statement sink = twin_of(later);
    for (const Statement& source : nest[from]) {
      all.push_back({source.vars(), sink.vars(),
                     conflicts(source, sink, false) & same_iteration(source, sink, depth) &
                         precedes(source.stamp, sink.stamp)});
    }
  }
  return all;
}

/// Tries all lists of `count` factors that add up to `total`.
bool any_factors(std::vector<int64_t>& factors, size_t count, int64_t total,
                 const std::function<bool()>& suits) {
  if (factors.size() == count) return total == 0 && suits();
  for (int64_t factor = total; factor >= 0; --factor) {
    factors.push_back(factor);
    if (any_factors(factors, count, total - factor, suits)) return true;
    factors.pop_back();
  }
  return false;
}

/// The smallest multiples of the outer loops after adding which no distance along a loop is
/// negative.
std::vector<int64_t> skew_for(const Nest& nest, const Chain& chain, size_t loop) {
  constexpr int64_t kSteepest = 16;
  const std::vector<Dependence> all = dependences(nest, chain.body, chain.body, chain.top());
  std::vector<int64_t> factors;
  const auto suits = [&] {
    return std::ranges::all_of(all, [&](const Dependence& d) {
      Expr distance = d.distance(chain.depths[loop]);
      for (size_t k = 0; k < loop; ++k)
        distance = distance + d.distance(chain.depths[k]) * factors[k];
      return (d.pairs & lt(distance, 0)).is_empty();
    });
  };
  for (int64_t total = 0; total <= kSteepest && !any_factors(factors, loop, total, suits);) ++total;
  return factors;
}

/// Each chain of these loops, by names that mean it alone, outermost first.
std::vector<std::vector<std::string>> chains_of(const Nest& nest,
                                                const std::vector<std::string>& loops) {
  std::vector<std::vector<std::string>> all;
  for_each_chain(nest, loops, [&](Chain chain) {
    std::ranges::sort(chain.depths);
    all.emplace_back();
    for (const size_t depth : chain.depths)
      all.back().push_back(qualified(nest[chain.body][0], depth));
  });
  return all;
}

void make_permutable(Schedule& schedule, const std::vector<std::string>& loops) {
  for (size_t loop = 1; loop < loops.size(); ++loop) {
    std::vector<int64_t> factors;
    for_each_chain(schedule.nest(), loops,
                   [&](const Chain& chain) { factors = skew_for(schedule.nest(), chain, loop); });
    for (size_t k = 0; k < factors.size(); ++k) {
      if (factors[k] != 0) schedule.skew(loops[k], loops[loop], factors[k]);
    }
  }
}

/// Keeps what `search` makes of a copy. A refusal tells of the commands that it had tried.
void solve(Schedule& schedule, const std::string& command,
           const std::function<void(Schedule&)>& search) {
  Schedule trial = schedule;
  try {
    search(trial);
  } catch (const IllegalSchedule& error) {
    std::string tried;
    for (const std::string& step : std::span(trial.commands()).subspan(schedule.commands().size()))
      tried += cat("after ", step, ", ");
    throw IllegalSchedule(cat(command, " finds no way: ", tried, error.command), error.witness);
  } catch (const std::invalid_argument& error) {
    refuse(command, ": ", error.what());
  }
  schedule = trial;
}

}  // namespace

void Schedule::skew_to_tile(Names loops) {
  solve(*this, call("skew_to_tile", loops), [&](Schedule& trial) {
    for (const std::vector<std::string>& chain : chains_of(nest_, loops)) {
      make_permutable(trial, chain);
      Schedule(trial).tile(chain, std::vector<int64_t>(chain.size(), 2));
    }
  });
}

void Schedule::skew_to_parallelize(Names loops) {
  solve(*this, call("skew_to_parallelize", loops), [&](Schedule& trial) {
    for (const std::vector<std::string>& chain : chains_of(nest_, loops)) {
      if (chain.size() < 2) refuse("name an outer loop, and those inside it");
      make_permutable(trial, chain);
      const std::vector<std::string> inner(chain.begin() + 1, chain.end());
      for (const std::string& loop : inner) trial.skew(loop, chain[0], 1);
      Schedule(trial).parallelize(inner);
    }
  });
}

void Schedule::shift_to_fuse(Name first, Name second) {
  solve(*this, call("shift_to_fuse", first, second), [&](Schedule& trial) {
    auto [a, b] = two_loops(nest_, first, second);
    if (b.first < a.first) std::swap(a, b);
    const size_t shared = shared_depth(nest_.statements[a.first], nest_.statements[b.first]);
    for (size_t depth = shared; depth < std::min(a.depth, b.depth); ++depth) {
      const Nest& nest = trial.nest_;
      int64_t lag = 0;
      for (const Dependence& d :
           dependences(nest, nest.body_of(a.first, depth), nest.body_of(b.first, depth), depth))
        lag = std::max(lag, -d.pairs.least(d.distance(depth)).value_or(0));
      if (lag > 0) trial.shift(qualified(nest.statements[b.first], depth), lag);
    }
    Schedule(trial).fuse(first, second);
  });
}

}  // namespace tw::loops
