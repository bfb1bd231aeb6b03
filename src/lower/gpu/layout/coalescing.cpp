#include "lower/gpu/layout/coalescing.h"

#include <algorithm>
#include <array>
#include <numeric>

#include "analysis/contiguity.h"
#include "analysis/evaluator.h"
#include "analysis/linear.h"
#include "ir/traverse.h"
#include "lower/gpu/layout/loop_uses.h"
#include "lower/indexing.h"
#include "support/integer.h"

namespace tw {
namespace {

constexpr int64_t kSectorBytes = 32;

/// Those to tensors first.
std::vector<Access> memory_accesses(const Parallel& loop) {
  std::vector<Access> accesses = accesses_in(loop.body);
  std::erase_if(accesses,
                [](const Access& access) { return access.buffer->scope > Scope::Shared; });
  std::ranges::stable_sort(accesses, {}, [](const Access& access) { return access.buffer->scope; });
  return accesses;
}

/// How many elements a digit moves an access along its last axis.
int64_t step_of(const Digit& digit, const Parallel& loop, const Access& access) {
  if (digit.replicates() || !is_index_type(access.indices.back().type())) return 0;
  const Expr var = cast(access.indices.back().dtype(), loop.vars[digit.axis]);
  return Linear::of(access.indices.back()).coefficient(var) * digit.stride;
}

/// How many divisions in a loop's body follow one of its variables. Shifts do not count.
int64_t divisions_of(const Var& var, const Stmt& body) {
  const Taint follows(body, var);
  std::set<Expr, StructuralLess> found;
  for_each_expr(body, [&](const Expr& e) {
    const auto* op = e.as<Binary>();
    if (op && (op->op == BinaryOp::Div || op->op == BinaryOp::Mod) && is_integer(e.dtype()) &&
        !is_power_of_two(as_int(op->b).value_or(3)) && follows.reaches(op->a))
      found.insert(e);
  });
  return std::ssize(found);
}

}  // namespace

FragmentLayout sparing_divisions(const FragmentLayout& layout, const std::vector<Var>& vars,
                                 const Stmt& body, int64_t element_bytes) {
  std::vector<int64_t> divisions;
  for (const Var& var : vars) divisions.push_back(divisions_of(var, body));
  const auto cost = [&](const FragmentLayout& candidate) {
    std::vector<int64_t> each = divisions;
    for (const Digit& digit : candidate.slot_digits()) each[digit.axis] *= digit.extent;
    return std::reduce(each.begin(), each.end());
  };
  if (layout.thread_digits().empty() || layout.overhangs() || layout.is_replicated()) return layout;
  const Digit lanes = layout.thread_digits().front();
  FragmentLayout best = layout;
  std::vector<int64_t> strip = layout.shape();
  strip[lanes.axis] = lanes.extent * lanes.stride;
  while (strip[lanes.axis] % (2 * lanes.stride) == 0 &&
         (strip[lanes.axis] /= 2) * element_bytes >= kSectorBytes) {
    const auto part = FragmentLayout::coalesced(strip, layout.threads(), lanes.axis, lanes.stride);
    std::vector<Digit> slots = part.slot_digits();
    slots.insert(slots.begin() + (lanes.stride > 1 && !slots.empty()),
                 {layout.shape()[lanes.axis] / strip[lanes.axis], lanes.axis, strip[lanes.axis]});
    const FragmentLayout candidate(layout.shape(), part.thread_digits(), slots);
    if (candidate.slots() == layout.slots() && cost(candidate) < cost(best)) best = candidate;
  }
  return best;
}

FragmentLayout layout_for_memory(const Parallel& loop, const GpuEnv& env, int64_t longest) {
  const std::vector<Access> accesses = memory_accesses(loop);
  int axis = -1;
  int64_t run = accesses.empty() ? 4 : kVectorBytes;
  for (const Access& access : accesses) {
    for (int a = 0; a < std::ssize(loop.vars); ++a) {
      if ((axis >= 0 && a != axis) || !without_unit_term(access.indices.back(), loop.vars[a]))
        continue;
      axis = a;
      run = std::min(run, vector_limit(access.buffer, env.facts));
    }
  }
  if (axis < 0 && !accesses.empty()) run = 1;
  if (axis < 0) axis = static_cast<int>(loop.vars.size()) - 1;
  const auto layout =
      FragmentLayout::coalesced(shape_of(loop), env.threads(), axis, std::min(run, longest));
  return accesses.empty() ? layout
                          : sparing_divisions(layout, loop.vars, loop.body,
                                              bytes(accesses.front().buffer->dtype));
}

Coalescing coalescing_of(const Parallel& loop, const FragmentLayout& layout, const Access& access) {
  Coalescing result;
  for (const Digit& digit : layout.slot_digits()) {
    if (step_of(digit, loop, access) == result.run) result.run *= digit.extent;
  }
  int64_t together = result.run;
  for (const Digit& digit : layout.thread_digits()) {
    if (step_of(digit, loop, access) != together) break;
    together *= digit.extent;
  }
  const int element = bytes(access.buffer->dtype);
  result.fills_sectors =
      result.run * element <= kSectorBytes && together * element >= 2 * kSectorBytes;
  return result;
}

double bank_cycles_of(const Parallel& loop, const Access& access) {
  constexpr int64_t kBanks = 32, kLanes = 32;
  const FragmentLayout& layout = loop.layout.value();
  const Expr offset = offset_of(access.buffer, access.indices);
  const int element = bytes(access.buffer->dtype);
  const int64_t run = std::gcd(coalescing_of(loop, layout, access).run, kVectorBytes / element);
  Evaluator evaluate(loop.body);
  evaluate.guess = [](const Expr&) { return 0; };
  std::array<std::set<int64_t>, kBanks> words;
  for (int64_t lane = 0; lane < std::min(kLanes, layout.threads()); ++lane) {
    const std::vector<int64_t> point = layout.coordinates(lane, 0);
    for (size_t axis = 0; axis < point.size(); ++axis) evaluate.set(loop.vars[axis], point[axis]);
    const int64_t first = std::abs(evaluate(offset).value_or(0)) * element;
    for (int64_t word = first / 4; word * 4 < first + run * element; ++word)
      words[word % kBanks].insert(word);
  }
  int64_t elements = 1;  // An element that several slots use is fetched once.
  for (const Digit& digit : layout.slot_digits())
    elements *= uses(offset, loop.vars[digit.axis]) ? digit.extent : 1;
  const size_t deepest = std::ranges::max(words, {}, std::ranges::size).size();
  return static_cast<double>(deepest * elements) / static_cast<double>(run);
}

FragmentLayout with_run_first(const Parallel& loop) {
  const FragmentLayout& layout = loop.layout.value();
  std::vector<Digit> slots = layout.slot_digits();
  for (const Access& access : memory_accesses(loop)) {
    const auto run = std::ranges::find_if(slots, [&](const Digit& digit) {
      return digit.stride == 1 && step_of(digit, loop, access) == 1;
    });
    if (run == slots.end()) continue;
    std::rotate(slots.begin(), run, run + 1);
    return {layout.shape(), layout.thread_digits(), slots};
  }
  return layout;
}

}  // namespace tw
