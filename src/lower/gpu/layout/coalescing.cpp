#include "lower/gpu/layout/coalescing.h"

#include <algorithm>

#include "analysis/contiguity.h"
#include "analysis/linear.h"
#include "lower/gpu/layout/loop_uses.h"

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

}  // namespace

FragmentLayout layout_for_memory(const Parallel& loop, const GpuEnv& env) {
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
  return FragmentLayout::coalesced(shape_of(loop), env.threads(), axis, run);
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
