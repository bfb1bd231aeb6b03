#include "lower/gpu/schedule/look_ahead.h"

#include <algorithm>

#include "analysis/boxes.h"

namespace tw {
namespace {

/// Each takes a register throughout the loop.
constexpr size_t kMostElements = 4;

Stmt with_early_elements(For loop, const Stmt& s, const std::set<Buffer>& written, Facts& facts) {
  Substitution names;
  std::set<const void*> inner;
  std::set<Buffer> changing = effects_of(s).writes;
  for_each_stmt(loop.body, [&](const Stmt& part) {
    if (const auto* op = part.as<Let>()) {
      const Expr value = substitute(op->value, names);
      if (!reads_memory(value) && is_short(value)) names[op->var] = value;
      inner.insert(op->var.id());
    }
    if (const auto* op = part.as<For>()) inner.insert(op->var.id());
    if (const auto* op = part.as<Allocate>()) changing.insert(op->buffer);
    if (const auto* op = part.as<Parallel>()) {
      for (const Var& var : op->vars) inner.insert(var.id());
    }
  });
  const auto is_foreseeable = [&](const Expr& index) {
    return !any_expr(index, [&](const Expr& e) {
      const auto* op = e.as<Load>();
      return op ? !op->buffer.in(Scope::Local) || changing.contains(op->buffer)
                : inner.contains(e.id());
    });
  };
  if (!is_foreseeable(loop.extent)) return s;

  Code before(s.loc(), facts);
  Code within(s.loc(), facts);
  std::map<Expr, Var, StructuralLess> fetched;
  const Expr following = min(loop.var + 1, loop.extent - 1);
  const Stmt rest = rewrite_exprs(loop.body, [&](const Expr& e) -> Expr {
    const auto* op = e.as<Load>();
    if (!op || !has_bounds(op->buffer) || facts.may_alias(written, op->buffer)) return e;
    const Expr element = substitute(e, names);
    if (!fetched.contains(element)) {
      if (fetched.size() == kMostElements || !uses(element, loop.var) ||
          !std::ranges::all_of(element.as<Load>()->indices, is_foreseeable))
        return e;
      const Buffer next = before.local(op->buffer->name + "_next", e.dtype());
      before.store(next, {i32(0)}, substitute(element, {{loop.var, constant(loop.var.type(), 0)}}));
      fetched.emplace(element, within.let(op->buffer->name + "_now", value_of(next)));
      within.store(next, {i32(0)}, substitute(element, {{loop.var, following}}));
      inner.insert(fetched.at(element).id());
    }
    return fetched.at(element);
  });
  if (fetched.empty()) return s;
  loop.body = block({within.finish(), rest});
  before.add(loop);
  return before.finish();
}

}  // namespace

Stmt look_ahead(const Stmt& body, const GpuEnv& env) {
  const std::set<Buffer> written = effects_of(body).writes;
  const auto works_on_tiles = [](const Stmt& s) { return s.as<Gemm>() || s.as<Copy>(); };
  return rewrite<For>(body, [&](const For& loop, const Stmt& s) {
    const bool suits = loop.loop_kind != LoopKind::Unrolled && any_stmt(s, works_on_tiles) &&
                       !env.communicates && !any_stmt(s, may_talk_to_other_blocks);
    return suits ? with_early_elements(loop, s, written, env.facts) : s;
  });
}

}  // namespace tw
