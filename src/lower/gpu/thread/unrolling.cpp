#include "lower/gpu/thread/unrolling.h"

#include <algorithm>

#include "analysis/effects.h"
#include "ir/operators.h"
#include "ir/traverse.h"

namespace tw {
namespace {

constexpr int64_t kLongestUnrolledForLoads = 16, kMostOperationsForLoads = 4096;
constexpr int64_t kMostChoices = 4;

bool picks_registers(const For& loop) {
  std::vector<Access> accesses = accesses_in(loop.body);
  for_each_expr(loop.body, [&](const Expr& e) {
    if (const auto* op = e.as<Address>()) accesses.push_back({op->buffer, op->indices, true});
  });
  return std::ranges::any_of(accesses, [&](const Access& access) {
    return access.buffer.in(Scope::Local) &&
           std::ranges::any_of(access.indices,
                               [&](const Expr& index) { return uses(index, loop.var); });
  });
}

/// Of a statement, once its own loops are unrolled.
int64_t operations_in(const Stmt& s) {
  int64_t count = 0;
  for_each_expr(s, [&](const Expr&) { ++count; });
  for (const Stmt& part : statements(s)) {
    const auto* loop = part.as<For>();
    if (loop) count += (as_int(loop->extent).value_or(1) - 1) * operations_in(loop->body);
  }
  return count;
}

bool gathers_loads(const For& loop, int64_t extent) {
  const auto holds_up = [](const Stmt& s) {
    return s.as<Instruction>() || s.as<While>() || s.as<Jump>() || s.as<Update>() || s.as<Call>() ||
           s.as<Print>() || (s.as<For>() && s.as<For>()->loop_kind != LoopKind::Unrolled);
  };
  return extent <= kLongestUnrolledForLoads && !any_stmt(loop.body, holds_up) &&
         std::ranges::any_of(effects_of(loop.body).reads,
                             [](const Buffer& b) { return b.in(Scope::Global); }) &&
         extent * operations_in(loop.body) <= kMostOperationsForLoads;
}

}  // namespace

Stmt unroll_loops(const Stmt& body) {
  return rewrite<For>(body, [](For loop, const Stmt& s) {
    const int64_t extent = as_int(loop.extent).value_or(0);
    if (loop.loop_kind != LoopKind::Serial && loop.loop_kind != LoopKind::Vectorized) return s;
    if (extent == 0 || extent > kLongestUnrolled) return s;
    loop.loop_kind = picks_registers(loop) || gathers_loads(loop, extent) ? LoopKind::Unrolled
                                                                          : LoopKind::Serial;
    return Stmt(s.loc(), loop);
  });
}

Stmt keep_arrays_in_registers(const Stmt& body, const Facts& facts) {
  std::set<const void*> known;
  for_each<For>(body, [&](const For& loop) {
    if (loop.loop_kind == LoopKind::Unrolled) known.insert(loop.var.id());
  });
  const auto is_known = [&](const Expr& index) {
    return !any_expr(index, [&](const Expr& e) {
      return e.as<Load>() || (e.as<Variable>() && !known.contains(e.id()));
    });
  };
  for_each<Let>(body, [&](const Let& let) {
    if (is_known(let.value)) known.insert(let.var.id());
  });
  std::set<Buffer> in_memory;
  for_each<Store>(body, [&](const Store& store) {
    if (!std::ranges::all_of(store.indices, is_known)) in_memory.insert(store.buffer);
  });
  return rewrite_exprs(body, [&](const Expr& e) {
    const auto* op = e.as<Load>();
    if (!op || !op->buffer.in(Scope::Local) || e.type().lanes > 1 ||
        in_memory.contains(op->buffer) ||
        std::ranges::count_if(op->indices, std::not_fn(is_known)) != 1)
      return e;
    std::vector<Expr> indices = op->indices;
    const auto unknown = std::ranges::find_if_not(indices, is_known);
    const Expr index = *unknown;
    const int64_t extent = op->buffer.static_shape()[unknown - indices.begin()];
    if (extent > kMostChoices || !facts.range(index).within(0, extent - 1)) return e;
    Expr chosen;
    for (int64_t i = 0; i < extent; ++i) {
      *unknown = constant(index.type(), i);
      const Expr element = load(op->buffer, indices);
      chosen = chosen ? select(eq(index, i), element, chosen) : element;
    }
    return chosen;
  });
}

}  // namespace tw
