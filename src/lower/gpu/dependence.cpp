#include "lower/gpu/dependence.h"

#include <algorithm>

#include "ir/traverse.h"

namespace tw {

Dependence::Dependence(const GpuContext& context) : facts_(context.facts) {
  for (const auto& [fragment, registers] : context.register_arrays)
    fragments_[registers] = fragment;
}

Effects Dependence::effects(const Stmt& s) const {
  const auto as_fragments = [&](const std::set<Buffer>& buffers) {
    std::set<Buffer> result;
    for (const Buffer& b : buffers) result.insert(fragments_.contains(b) ? fragments_.at(b) : b);
    return result;
  };
  const Effects raw = effects_of(s);
  return {as_fragments(raw.reads), as_fragments(raw.writes)};
}

bool Dependence::orders(const Stmt& earlier, const Stmt& later) const {
  if (const auto* let = earlier.as<Let>(); let && uses(later, let->var)) return true;
  const Effects first = effects(earlier);
  const Effects second = effects(later);
  if (const auto* op = earlier.as<Allocate>()) return second.touches(op->buffer);
  const auto meet = [&](const std::set<Buffer>& these, const std::set<Buffer>& those) {
    return std::ranges::any_of(these, [&](const Buffer& b) { return facts_.may_alias(those, b); });
  };
  return meet(first.writes, second.touched()) || meet(first.reads, second.writes);
}

bool is_plain_work(const Stmt& s) {
  return !any_stmt(s, [](const Stmt& part) {
    if (const auto* loop = part.as<For>()) return loop->loop_kind != LoopKind::Unrolled;
    if (const auto* op = part.as<Update>())
      return bool(op->previous) || op->kind != UpdateKind::Combine;
    return part.as<While>() || part.as<Jump>() || part.as<Gemm>() || part.as<Team>() ||
           part.as<Call>() || part.as<Print>() ||
           (part.as<Instruction>() && !is_lane_exchange(part));
  });
}

}  // namespace tw
