#include "check/bounds.h"

#include <algorithm>
#include <deque>

#include "analysis/simplify.h"
#include "ir/operators.h"

namespace tw {
namespace {

bool provably_inside(const Site& site, Facts& facts) {
  const Expr inside = in_bounds(site.buffer, site.indices);
  std::deque<Facts::Given> given;
  given.emplace_back(
      facts, both(ge(site.thread, site.threads.first), lt(site.thread, site.threads.end())));
  for (const Expr& guard : site.guards) given.emplace_back(facts, simplify(guard, facts));
  const bool proved = can_prove(inside, facts);
  while (!given.empty()) given.pop_back();
  return proved;
}

}  // namespace

void check_bounds(const Site& site, Facts& facts, Evaluator& evaluator, int64_t budget,
                  Verdict& verdict) {
  if (site.buffer.in(Scope::Global) || verdict.refuted()) return;
  for (const auto& [var, extent] : site.loops) {
    if (var.name().empty()) facts.define_index(var, extent);
  }
  const std::vector<int64_t> shape = site.buffer.static_shape();
  bool plainly = true;
  for (size_t axis = 0; axis < shape.size(); ++axis)
    plainly &= facts.range(site.indices[axis]).within(0, shape[axis] - 1);
  if (plainly || provably_inside(site, facts)) return;

  std::vector<Expr> inputs = site.guards;
  inputs.insert(inputs.end(), site.indices.begin(), site.indices.end());
  for (const Site::Loop& loop : site.loops) inputs.push_back(loop.extent);
  std::vector<int64_t> counts;
  for (const Site::Loop& loop : site.loops) {
    const auto uses_it = [&](const Expr& e) {
      return depends_on(e, evaluator, [&](const Expr& part) { return part.same_as(loop.var); });
    };
    counts.push_back(std::ranges::any_of(inputs, uses_it)
                         ? std::clamp<int64_t>(facts.range(loop.extent).max, 1, budget)
                         : 1);
  }
  const std::vector<int64_t> matter = counts;
  ration(counts, budget);
  const auto overruns = [&] {
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      const int64_t index = evaluator(site.indices[axis]).value_or(0);
      if (index < 0 || index >= shape[axis]) return true;
    }
    return false;
  };
  if (!site.certain || !search(site, counts, evaluator, overruns)) {
    return verdict.doubt(site.loc, "an index of '", site.buffer->name,
                         "' is not known to be within its shape");
  }
  std::vector<std::string> values;
  for (size_t i = 0; i < matter.size(); ++i) {
    const Var& var = site.loops[i].var;
    if (matter[i] > 1 && !var.name().empty())
      values.push_back(cat(var.name(), " = ", evaluator(var).value_or(0)));
  }
  verdict.refute(site.loc, site.use == Site::Use::Read ? "this reads " : "this writes ",
                 element_name(site, evaluator),
                 values.empty() ? "" : " when " + join(values, " and "), ", but the ",
                 site.buffer->scope, " buffer '", site.buffer->name, "' has the shape (",
                 join(shape), "); make it larger, or put this under an 'if'");
}

}  // namespace tw
