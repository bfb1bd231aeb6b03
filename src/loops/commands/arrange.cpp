/// The command that gives all statements new times at once.

#include <algorithm>
#include <utility>

#include "loops/commands/formulas.h"
#include "loops/commands/shapes.h"
#include "loops/schedule.h"

namespace tw::loops {
namespace {

/// A statement, and for each of its new loops and then itself a place among its neighbours.
struct Arrival {
  struct Step {
    int64_t place = 0;
    std::string loop{};
    Expr value{};
  };

  Statement statement;
  std::vector<Step> steps;
  std::vector<Loop> loops{};
};

Arrival read(const Nest& nest, const Statement& s, const std::string& time) {
  std::map<std::string, Expr> names;
  for (const Var& size : dynamic_sizes(nest.function)) names[size.name()] = size;
  for (const Loop& loop : s.loops) {
    require_countable(loop);
    names[loop.var.name()] = loop.var;
  }
  Arrival arrival{s, {{}}};
  bool has_place = false;
  for (const std::string& entry : parts_of(time, ",")) {
    const std::vector<std::string> sides = parts_of(entry, "=");
    const Expr value = parse_formula(sides.back(), names, nest.index_type);
    Arrival::Step& step = arrival.steps.back();
    if (sides.size() == 1 && as_int(value) && !std::exchange(has_place, true)) {
      step.place = *as_int(value);
      continue;
    }
    if (sides.size() > 2 || !is_name(sides[0]))
      refuse("'", entry, "' must be a loop's name, 'name = formula', or one number before either");
    step.loop = sides[0];
    step.value = value;
    arrival.steps.emplace_back();
    has_place = false;
  }
  return arrival;
}

/// Sorts statements that share `depth` loops, and gives them the rest.
void gather(std::span<Arrival> all, size_t depth, DType type) {
  std::ranges::stable_sort(all, {}, [&](const Arrival& a) { return a.steps[depth].place; });
  for (auto first = all.begin(); first != all.end();) {
    const Arrival::Step step = first->steps[depth];
    if (step.loop.empty()) {
      ++first;
      continue;
    }
    const auto last = std::stable_partition(first, all.end(), [&](const Arrival& a) {
      return a.steps[depth].place == step.place && a.steps[depth].loop == step.loop;
    });
    const Loop loop{Var(step.loop, type)};
    for (Arrival& a : std::span(first, last)) a.loops.push_back(loop);
    gather({first, last}, depth + 1, type);
    first = last;
  }
}

Statement settle(Arrival arrival) {
  Statement& s = arrival.statement;
  Set joint = s.domain;
  for (size_t d = 0; d < arrival.loops.size(); ++d)
    joint = joint & eq(arrival.loops[d].var, arrival.steps[d].value);
  const auto former = joint.solve(s.vars());
  if (!former) refuse("several iterations of ", s.name, " would have one time");
  const Set domain = joint.without(s.vars());
  s.substitute(*former);
  s.domain = domain;
  s.loops = arrival.loops;
  return s;
}

}  // namespace

void Schedule::arrange(const std::vector<std::pair<std::string, std::string>>& times) {
  const auto entry = [](const auto& time) {
    return cat(spelled(time.first), ": ", spelled(time.second));
  };
  apply(cat("arrange({", join(times, ", ", entry), "})"), [&](Nest& nest) {
    for (const auto& [name, time] : times) statement_named(nest, name);
    std::vector<Arrival> all;
    for (const Statement& s : nest.statements) {
      const auto is_own = [&](const auto& time) { return time.first == s.name; };
      if (std::ranges::count_if(times, is_own) != 1) refuse(s.name, " needs one time");
      all.push_back(read(nest, s, std::ranges::find_if(times, is_own)->second));
    }
    gather(all, 0, nest.index_type);
    for (size_t at = 0; at < all.size(); ++at) nest.statements[at] = settle(all[at]);
  });
}

}  // namespace tw::loops
