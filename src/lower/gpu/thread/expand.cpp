#include "lower/gpu/thread/expand.h"

#include <algorithm>
#include <numeric>

#include "analysis/contiguity.h"
#include "analysis/effects.h"
#include "analysis/simplify.h"
#include "ir/traverse.h"
#include "lower/elementwise.h"
#include "lower/gpu/layout/coalescing.h"
#include "lower/gpu/layout/conversions.h"
#include "lower/gpu/memory/gathers.h"
#include "lower/gpu/memory/tma.h"
#include "lower/gpu/thread/expand_gemm.h"
#include "lower/gpu/thread/expand_parallel.h"
#include "lower/gpu/thread/unrolling.h"
#include "lower/gpu/thread/vectorize.h"

namespace tw {
namespace {

Stmt expand_copy(const Copy& copy, const SourceLoc& loc, const GpuEnv& env) {
  if (copy.source.buffer.in(Scope::Fragment)) return expand_shuffles(copy, loc, env);
  Parallel loop = *simplify(as_loop(copy, loc, env.facts), env.facts).as<Parallel>();
  loop.layout = copy.wish ? *copy.wish : layout_for_memory(loop, env);
  return expand_parallel(loop, loc, env);
}

Stmt expand_start(const Stmt& s, const GpuEnv& env) {
  if (const auto* gemm = s.as<Gemm>()) return start_gemm(*gemm, s.loc(), env);
  if (const auto* copy = s.as<Copy>(); copy && copy->barrier) {
    Code code(s.loc(), env.facts);
    const Region& tile = copy->destination;
    code.when(eq(env.thread, 0), [&] {
      code.run(Opcode::MbarrierExpect,
               {copy->barrier, i32(product(tile.shape) * bytes(tile.buffer->dtype))});
      load_boxes(code, *copy, env.facts);
    });
    return code.finish();
  }
  // A gather for a given iteration may have become a plain fill.
  return s.as<Copy>() || threads_can_start(s, env)
             ? expand_gather(s, env)
             : expand_parallel(*s.as<Parallel>(), s.loc(), env);
}

Stmt expand_operation(const Stmt& s, const GpuEnv& env) {
  if (const auto* op = s.as<Async>()) return expand_start(op->operation, env);
  if (const auto* op = s.as<Await>())
    return {s.loc(), Instruction{Opcode::WgmmaWait, {}, {.count = op->left_running}}};
  if (const auto* op = s.as<Parallel>()) return expand_parallel(*op, s.loc(), env);
  if (const auto* op = s.as<Copy>()) return expand_copy(*op, s.loc(), env);
  if (const auto* op = s.as<Gemm>()) return expand_gemm(*op, s.loc(), env);
  if (const auto* op = s.as<Allocate>(); op && op->buffer.in(Scope::Fragment))
    return {s.loc(), Allocate{op->buffer.registers()}};
  return s;
}

Stmt vectorize_loop(const For& loop, const Stmt& s, Facts& facts) {
  const int64_t extent = as_int(loop.extent).value_or(1);
  const int64_t lanes = std::gcd(extent, kVectorBytes);
  if (loop.loop_kind != LoopKind::Vectorized || lanes == 1 || jumps_out(loop.body)) return s;
  Code code(s.loc(), facts);
  const LoopKind kind = extent <= kLongestUnrolled ? LoopKind::Unrolled : LoopKind::Serial;
  code.loop(loop.var.name(), i32(extent / lanes), kind, [&](const Var& round) {
    const Var lane("e");
    facts.define_index(lane, i32(lanes));
    const Stmt body =
        substitute(loop.body, {{loop.var, cast(loop.var.dtype(), round * lanes + lane)}});
    code.add(vectorize(lane, lanes, simplify(body, facts), facts));
  });
  return code.finish();
}

}  // namespace

Stmt expand_to_threads(const Stmt& body, const GpuEnv& env) {
  Stmt s = rewrite_in_roles(body, env, expand_operation);
  // Every thread holds the whole of a fragment that is used outside Parallel.
  s = in_registers(s, {});
  env.facts.learn(s);
  s = rewrite<For>(
      s, [&](const For& loop, const Stmt& self) { return vectorize_loop(loop, self, env.facts); });
  return unroll_loops(s, env);
}

}  // namespace tw
