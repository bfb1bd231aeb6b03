#include "lower/gpu/expand.h"

#include <algorithm>
#include <numeric>

#include "analysis/contiguity.h"
#include "analysis/effects.h"
#include "analysis/simplify.h"
#include "ir/traverse.h"
#include "lower/elementwise.h"
#include "lower/gpu/conversions.h"
#include "lower/gpu/expand_gemm.h"
#include "lower/gpu/expand_parallel.h"
#include "lower/gpu/gathers.h"
#include "lower/gpu/hand_scheduling.h"
#include "lower/gpu/infer_layouts.h"
#include "lower/gpu/vectorize.h"

namespace tw {
namespace {

/// An array indexed at run time lives in slow memory; a loop up to this long is unrolled instead.
constexpr int64_t kLongestUnrolledForRegisters = 64;

Stmt expand_copy(const Copy& copy, const SourceLoc& loc, GpuContext& context) {
  if (copy.barrier) return expand_bulk_copy(copy, loc, context);
  if (copy.asynchronous) return expand_gather({loc, copy}, context);
  if (copy.source.buffer.in(Scope::Fragment)) return expand_shuffles(copy, loc, context);
  Parallel loop = *simplify(as_loop(copy, loc, context.facts), context.facts).as<Parallel>();
  loop.layout = copy.wish ? *copy.wish : layout_for_memory(loop, context);
  return expand_parallel(loop, loc, context);
}

Stmt vectorize_loop(const For& loop, const Stmt& s, Facts& facts) {
  const int64_t extent = as_int(loop.extent).value_or(1);
  const int64_t lanes = std::gcd(extent, kVectorBytes);
  if (loop.loop_kind != LoopKind::Vectorized || lanes == 1 || jumps_out(loop.body)) return s;
  Code code(s.loc(), facts);
  const LoopKind kind =
      extent <= kLongestUnrolledForRegisters ? LoopKind::Unrolled : LoopKind::Serial;
  code.loop(loop.var.name(), i32(extent / lanes), kind, [&](const Var& turn) {
    const Var lane("e");
    facts.define_index(lane, i32(lanes));
    const Stmt body =
        substitute(loop.body, {{loop.var, cast(loop.var.dtype(), turn * lanes + lane)}});
    code.add(vectorize(lane, lanes, simplify(body, facts), facts));
  });
  return code.finish();
}

Stmt unroll_for_registers(For loop, const Stmt& s) {
  const int64_t extent = as_int(loop.extent).value_or(0);
  if (loop.loop_kind != LoopKind::Serial && loop.loop_kind != LoopKind::Vectorized) return s;
  if (extent == 0 || extent > kLongestUnrolledForRegisters) return s;
  std::vector<Access> accesses = accesses_in(loop.body);
  for_each_expr(loop.body, [&](const Expr& e) {
    if (const auto* op = e.as<Address>()) accesses.push_back({op->buffer, op->indices, true});
  });
  const bool picks_registers = std::ranges::any_of(accesses, [&](const Access& access) {
    return access.buffer.in(Scope::Local) &&
           std::ranges::any_of(access.indices,
                               [&](const Expr& index) { return uses(index, loop.var); });
  });
  loop.loop_kind = picks_registers ? LoopKind::Unrolled : LoopKind::Serial;
  return {s.loc(), loop};
}

}  // namespace

Stmt expand_to_threads(const Stmt& body, GpuContext& context) {
  Stmt s = rewrite_in_teams(body, context, [&](const Stmt& part) -> Stmt {
    // A gather for a given turn may have become a plain fill.
    if (part.as<Parallel>() && starts_filling(part) && threads_can_start(part, context))
      return expand_gather(part, context);
    if (const auto* op = part.as<Parallel>()) return expand_parallel(*op, part.loc(), context);
    if (const auto* op = part.as<Copy>()) return expand_copy(*op, part.loc(), context);
    if (const auto* op = part.as<Gemm>()) return expand_gemm(*op, part.loc(), context);
    return part;
  });
  // Last, so that a fragment's registers are made in the team that holds it.
  s = rewrite<Allocate>(s, [&](const Allocate& op, const Stmt& self) {
    return op.buffer.in(Scope::Fragment) ? Stmt(self.loc(), Allocate{context.registers(op.buffer)})
                                         : self;
  });
  // Every thread holds the whole of a fragment that is used outside Parallel.
  s = in_registers(s, {}, context);
  context.facts.learn(s);
  s = rewrite<For>(s, [&](const For& loop, const Stmt& self) {
    return vectorize_loop(loop, self, context.facts);
  });
  return rewrite<For>(s, unroll_for_registers);
}

}  // namespace tw
