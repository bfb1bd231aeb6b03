#include "lower/gpu/layout/loop_uses.h"

#include "analysis/effects.h"

namespace tw {
namespace {

/// A loop variable that is always 0 no longer shows in indices, but a GEMM's layout may have
/// digits for its axis all the same.
void pair_single_axes(Use& use, const std::vector<int64_t>& loop) {
  if (use.source.size() > loop.size()) return;
  for (size_t axis = 0; axis < use.source.size(); ++axis) {
    if (use.source[axis] >= 0 || !is_int(use.fragment->shape[axis], 1)) continue;
    for (int other = 0; other < std::ssize(loop) && use.source[axis] < 0; ++other) {
      if (loop[other] == 1 && std::ranges::count(use.source, other) == 0) use.source[axis] = other;
    }
  }
}

}  // namespace

std::vector<int64_t> shape_of(const Parallel& loop) {
  std::vector<int64_t> shape;
  shape.reserve(loop.extents.size());
  for (const Expr& extent : loop.extents) shape.push_back(as_int(extent).value());
  return shape;
}

LoopUses uses_of(const Parallel& op, const Facts& facts) {
  LoopUses loop{&op, shape_of(op), {}, {}};
  const Taint varying(op.body, [&](const Expr& e) {
    return std::ranges::any_of(op.vars, [&](const Var& var) { return e.same_as(var); });
  });
  for (const Access& access : accesses_in(op.body)) {
    if (!access.buffer.in(Scope::Fragment)) continue;
    Use use{access.buffer, {}, access.writes, access.update};
    for (const Expr& index : access.indices) {
      const auto var =
          std::ranges::find_if(op.vars, [&](const Var& v) { return index.same_as(v); });
      const int axis = var == op.vars.end() ? -1 : static_cast<int>(var - op.vars.begin());
      const bool plain =
          axis < 0 ? !varying.reaches(index) : std::ranges::count(use.source, axis) == 0;
      use.regular &= plain;
      use.source.push_back(plain ? axis : -1);
    }
    pair_single_axes(use, loop.shape);
    use.regular &= !use.written || loop.spans(use);

    const auto earlier = std::ranges::find(loop.uses, use.fragment, &Use::fragment);
    if (earlier == loop.uses.end()) {
      loop.uses.push_back(use);
    } else {
      earlier->regular &= use.regular && use.source == earlier->source;
      earlier->written |= use.written;
      for (size_t axis = 0; axis < use.source.size(); ++axis) {
        if (earlier->source[axis] != use.source[axis]) earlier->source[axis] = -1;
      }
    }
  }

  Effects memory = effects_of(op.body);
  for (Use& use : loop.uses) {
    // However an axis is indexed, a thread can keep partial results for all of it.
    use.regular |= use.reduction.has_value();
    if (use.regular) memory.writes.erase(use.fragment);
  }
  loop.forbids_replicas = std::ranges::any_of(memory.writes, [&](const Buffer& buffer) {
    return !buffer.in(Scope::Local) && facts.may_alias(memory.reads, buffer);
  });
  return loop;
}

}  // namespace tw
