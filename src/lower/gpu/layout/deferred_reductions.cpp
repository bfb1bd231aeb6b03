#include "lower/gpu/layout/deferred_reductions.h"

#include "analysis/effects.h"
#include "ir/traverse.h"

namespace tw {
namespace {

/// Whether all that a loop does with a fragment is `f[i] = f[i] * x`, once.
bool only_scales(const Stmt& body, const Buffer& fragment) {
  const auto scales = [&](const Stmt& s) {
    const auto* store = s.as<Store>();
    const auto* product = store && store->buffer == fragment ? store->value.as<Binary>() : nullptr;
    return product && product->op == BinaryOp::Mul &&
           equal(product->a, load(fragment, store->indices));
  };
  return std::ranges::count(accesses_in(body), fragment, &Access::buffer) == 2 &&
         any_stmt(body, scales);
}

}  // namespace

void DeferredReductions::offer(const For& serial, const Stmt& s, const Use& use,
                               const Reduction& reduction,
                               const std::map<const Parallel*, LoopUses>& loops, bool may_scale) {
  std::vector users{s.as<Parallel>()};
  for (const Stmt& other : statements(serial.body)) {
    if (other.as<Allocate>() && other.as<Allocate>()->buffer == use.fragment) return;
    if (other.same_as(s) || !effects_of(other).touches(use.fragment)) continue;
    if (!may_scale || use.reduction != BinaryOp::Add || !other.as<Parallel>() ||
        !only_scales(other, use.fragment))
      return;
    const LoopUses& loop = loops.at(other.as<Parallel>());
    const Use& scaled = *std::ranges::find(loop.uses, use.fragment, &Use::fragment);
    if (!loop.is_settled() || !reduction.has_parts_in(needed_by(*loop.layout, scaled))) return;
    users.push_back(loop.op);
  }
  for (const Parallel* user : users) by_loop_.emplace(std::pair(user, use.fragment), reduction);
  by_serial_loop_.emplace(serial.var, reduction);
}

Stmt DeferredReductions::redirect(const Parallel* loop, const Stmt& body,
                                  const Buffer& fragment) const {
  const auto found = by_loop_.find({loop, fragment});
  if (found == by_loop_.end()) return {};
  return found->second.accumulate(found->second.scale_parts(body, fragment), fragment);
}

Stmt DeferredReductions::around(const Stmt& serial, Report& report) const {
  Stmt result = serial;
  const auto [begin, end] = by_serial_loop_.equal_range(serial.as<For>()->var);
  for (auto entry = begin; entry != end; ++entry)
    result = block({entry->second.begin(), result, entry->second.finish(report)});
  return result;
}

}  // namespace tw
