#include <algorithm>
#include <cmath>
#include <span>

#include "analysis/effects.h"
#include "analysis/linear.h"
#include "analysis/slices.h"
#include "ir/traverse.h"
#include "lower/canonical/canonical.h"
#include "lower/code.h"

namespace tw {
namespace {

/// By how much a statement changes a variable, if it only adds a constant to it.
std::optional<int64_t> step_of(const Stmt& s) {
  const auto* store = s.as<Store>();
  if (!store || !is_variable(store->buffer) || store->buffer.rank() != 1 ||
      store->buffer.storage_size() != 1 || !is_index_type(store->value.type()))
    return std::nullopt;
  const Linear change = Linear::of(store->value - value_of(store->buffer));
  return change.overflowed ? std::nullopt : as_int(change.expr());
}

bool sets(const Stmt& s, const Buffer& variable) { return effects_of(s).writes.contains(variable); }

/// What a variable holds after some statements.
Expr value_after(std::span<const Stmt> stmts, const Buffer& variable) {
  const auto last =
      std::find_if(stmts.rbegin(), stmts.rend(), [&](const Stmt& s) { return sets(s, variable); });
  const auto* store = last == stmts.rend() ? nullptr : last->as<Store>();
  return store && !reads_memory(store->value) ? store->value : value_of(variable);
}

bool may_wrap(const Expr& first, int64_t step, const Expr& count) {
  if (!as_int(first) || !as_int(count)) return true;
  const auto size = [](int64_t n) { return std::abs(static_cast<double>(n)); };
  return size(*as_int(first)) + size(step) * size(*as_int(count)) > INT32_MAX;
}

Stmt with_value(const Stmt& s, const Buffer& variable, const Expr& value) {
  return rewrite_exprs(s, [&](const Expr& e) {
    return e.as<Load>() && e.as<Load>()->buffer == variable ? value : e;
  });
}

Stmt without_counters(For loop, const SourceLoc& loc, std::span<const Stmt> earlier) {
  std::vector<Stmt> body = statements(loop.body);
  std::vector<Stmt> before;
  std::vector<Stmt> after;
  const auto named = [&](const std::string& name, const Expr& value) {
    const Var var(name, value.type());
    before.emplace_back(loc, Let{var, value});
    return var;
  };
  for (size_t i = 0; i < body.size(); ++i) {
    const std::optional<int64_t> step = step_of(body[i]);
    if (!step) continue;
    const Buffer counter = body[i].as<Store>()->buffer;
    const auto is_concerned = [&](const Stmt& s) {
      return sets(s, counter) || (s.as<Allocate>() && s.as<Allocate>()->buffer == counter);
    };
    if (std::ranges::count_if(body, is_concerned) > 1) continue;
    if (reads_memory(loop.extent)) loop.extent = named("count", loop.extent);
    const Expr first = value_after(earlier, counter);
    const Var start = named(counter->name, first);
    const DType type =
        may_wrap(first, *step, loop.extent) ? unsigned_like(counter->dtype) : counter->dtype;
    const auto after_steps = [&](const Expr& count) {
      return cast(counter->dtype, cast(type, start) + cast(type, count) * *step);
    };
    body[i] = {};
    for (size_t j = 0; j < body.size(); ++j)
      body[j] = with_value(body[j], counter, after_steps(j < i ? loop.var : loop.var + 1));
    after.emplace_back(loc, Store{counter, {i32(0)}, after_steps(max(loop.extent, 0))});
  }
  loop.body = block(body);
  return block({block(before), loop.body ? Stmt(loc, loop) : Stmt(), block(after)});
}

}  // namespace

Stmt replace_counters(const Stmt& body) {
  return rewrite<Block>(body, [](const Block& op, const Stmt&) {
    std::vector<Stmt> stmts = op.stmts;
    for (size_t i = 0; i < stmts.size(); ++i) {
      const auto* loop = stmts[i].as<For>();
      if (loop && loop->stages > 0 && !jumps_out(loop->body))
        stmts[i] = without_counters(*loop, stmts[i].loc(), std::span(stmts).first(i));
    }
    return block(stmts);
  });
}

}  // namespace tw
