#include "lower/gpu/thread/expand_parallel.h"

#include <algorithm>
#include <numeric>

#include "analysis/contiguity.h"
#include "analysis/effects.h"
#include "analysis/simplify.h"
#include "ir/traverse.h"
#include "lower/gpu/layout/coalescing.h"
#include "lower/gpu/thread/matrix_moves.h"
#include "lower/gpu/thread/vectorize.h"
#include "lower/indexing.h"

namespace tw {
namespace {

/// A loop that uses no registers by index is unrolled up to this many iterations.
constexpr int64_t kMostUnrolled = 16;

/// How many of a thread's first slots to treat as the lanes of a vector.
int64_t lanes_for(const Parallel& loop, int64_t count) {
  const FragmentLayout& layout = loop.layout.value();
  if (layout.slot_digits().empty() || layout.slot_digits().front().stride != 1) return 1;
  const Digit& run = layout.slot_digits().front();
  int64_t widest = 1;
  for (const Buffer& buffer : effects_of(loop.body).touched()) {
    if (buffer->scope <= Scope::Shared)
      widest = std::max<int64_t>(widest, kVectorBytes / bytes(buffer->dtype));
  }
  return std::gcd(std::gcd(run.extent, count), std::gcd(widest, layout.shape()[run.axis]));
}

/// Replicas all keep their fragments up to date, but only the first stores to memory.
Stmt store_once(const Stmt& body, const Expr& is_first) {
  return rewrite<Store>(body, [&](const Store& op, const Stmt& s) {
    return op.buffer->scope <= Scope::Shared ? Stmt(s.loc(), If{is_first, s}) : s;
  });
}

}  // namespace

Stmt in_registers(const Stmt& s, const Substitution& slot_part) {
  const auto slot_of = [&](const Buffer& fragment, std::vector<Expr> indices) {
    const FragmentLayout& layout = fragment->fragment.value();
    for (int axis = 0; axis < layout.rank(); ++axis) {
      // On an axis that is not spread over threads, the whole index counts.
      if (std::ranges::count(layout.thread_digits(), axis, &Digit::axis) > 0)
        indices[axis] = substitute(indices[axis], slot_part);
    }
    return std::vector{number_of(layout.slot_digits(), indices)};
  };
  const Stmt loaded = rewrite_exprs(s, [&](const Expr& e) {
    const auto* op = e.as<Load>();
    if (!op || !op->buffer.in(Scope::Fragment)) return e;
    return load(op->buffer.registers(), slot_of(op->buffer, op->indices));
  });
  return rewrite<Store>(loaded, [&](const Store& op, const Stmt& self) {
    if (!op.buffer.in(Scope::Fragment)) return self;
    return Stmt(self.loc(), Store{op.buffer.registers(), slot_of(op.buffer, op.indices), op.value});
  });
}

Stmt expand_slots(const Parallel& loop, const Expr& first, int64_t count, const SourceLoc& loc,
                  const GpuEnv& env) {
  const FragmentLayout& layout = loop.layout.value();
  const Effects effects = effects_of(loop.body);
  const auto is_fragment = [](const Buffer& buffer) { return buffer.in(Scope::Fragment); };
  const bool replicas_work =
      layout.is_replicated() && std::ranges::any_of(effects.writes, is_fragment);
  const Expr is_first = is_first_replica(layout, env.thread);

  const auto values = [&](const Expr& thread, const Expr& slot) {
    const std::vector<Expr> point = coordinates(layout, thread, slot);
    Substitution result;
    for (size_t axis = 0; axis < point.size(); ++axis) result[loop.vars[axis]] = point[axis];
    return result;
  };
  const Instantiate iteration = [&](const Stmt& body, const Expr& slot) {
    return substitute(in_registers(body, values(i32(0), slot)), values(env.thread, slot));
  };

  Code code(loc, env.facts);
  const Expr takes_part = lt(env.thread, layout.threads());
  if (const Stmt moves = try_matrix_moves(loop, first, count, iteration, loc, env)) {
    code.when(takes_part, [&] { code.add(moves); });
    return code.finish();
  }

  const int64_t lanes = lanes_for(loop, count);
  const bool unroll =
      count / lanes <= kMostUnrolled || std::ranges::any_of(effects.touched(), is_fragment);
  code.when(replicas_work ? takes_part : both(takes_part, is_first), [&] {
    code.loop("i", i32(count / lanes), unroll ? LoopKind::Unrolled : LoopKind::Serial,
              [&](const Var& round) {
                const Expr slot = first + round * lanes;
                const std::vector<Expr> point = coordinates(layout, env.thread, slot);
                Expr inside = boolean(true);
                for (int axis = 0; axis < layout.rank(); ++axis) {
                  if (layout.overhangs(axis))
                    inside = both(inside, lt(point[axis], layout.shape()[axis]));
                }
                const Var lane("e");
                env.facts.define_index(lane, i32(lanes));
                const Stmt body = iteration(
                    replicas_work ? store_once(loop.body, is_first) : loop.body, slot + lane);
                code.when(inside, [&] {
                  code.add(vectorize(lane, lanes, simplify(body, env.facts), env.facts));
                });
              });
  });
  return code.finish();
}

Stmt expand_parallel(const Parallel& loop, const SourceLoc& loc, const GpuEnv& env) {
  Parallel ordered = loop;
  if (!is_matrix_layout(loop.layout.value())) ordered.layout = with_run_first(loop);
  return expand_slots(ordered, i32(0), loop.layout->slots(), loc, env);
}

}  // namespace tw
