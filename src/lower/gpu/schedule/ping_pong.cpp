#include "lower/gpu/schedule/ping_pong.h"

#include <algorithm>

#include "analysis/effects.h"
#include "lower/gpu/schedule/roles.h"
#include "target/instructions.h"

namespace tw {
namespace {

bool starts_gemm(const Stmt& s) { return started<Gemm>(s) != nullptr; }

bool frees_slot(const Stmt& s) {
  return any_stmt(s, [](const Stmt& part) {
    return part.as<Handover>() && !is_step(part, Handover::Step::Wait);
  });
}

/// Each warpgroup waits for its turn at a barrier of its own, at which the one before it arrives.
class Turns {
 public:
  explicit Turns(const GpuEnv& env)
      : groups_(env.whole_warps() / kWarpgroupWarps),
        mine_(env.warp / kWarpgroupWarps),
        two_groups_(i32(2 * kWarpgroupWarps * env.target.warp_size)) {}

  Instruction await() const { return {Opcode::BarrierSync, {mine_ + 1, two_groups_}}; }
  Instruction pass() const {
    return {Opcode::BarrierArrive, {(mine_ + 1) % groups_ + 1, two_groups_}};
  }
  Expr is_last() const { return eq(mine_, groups_ - 1); }

 private:
  int groups_;
  Expr mine_, two_groups_;
};

/// The first and the last statement of a run of GEMMs that thread work follows.
Choice<std::pair<size_t, size_t>> find_turn(const std::vector<Stmt>& stmts, const GpuEnv& env) {
  if (env.whole_warps() < 2 * kWarpgroupWarps) return because("the block has one warpgroup");
  const auto first = std::ranges::find_if(stmts, starts_gemm);
  const auto work = std::find_if(first, stmts.end(), contains<Parallel>);
  if (work == stmts.end() || std::count_if(first, work, starts_gemm) < 2)
    return because("the loop does not begin with several GEMMs that run beside its other work");
  // Turns that covered only some GEMMs made attention's backward pass 6% slower.
  const auto issues = [](const Stmt& s) { return s.as<Gemm>() || starts_gemm(s); };
  if (const auto later = std::find_if(work, stmts.end(), issues); later != stmts.end())
    return because("the GEMM of line ", later->loc().line(), " would come outside the turn");
  for (const Stmt& s : stmts) {
    if (contains(s, Opcode::BarrierSync))
      return because("the barrier of line ", s.loc().line(), " keeps the warpgroups in step");
  }
  const auto end = std::find_if(std::reverse_iterator(work), stmts.rend(), starts_gemm).base();
  // The producer may need every warpgroup to free a slot before one can finish its turn.
  if (std::any_of(first, end, frees_slot)) return because("a tile is refilled between its GEMMs");
  if (std::any_of(first, end, jumps_out)) return because("the loop may end between its GEMMs");
  return std::pair<size_t, size_t>(first - stmts.begin(), end - 1 - stmts.begin());
}

}  // namespace

Stmt ping_pong(const Stmt& kernel, const GpuEnv& env, Report& report) {
  TileLoop consumer = consumer_loop(kernel);
  if (!has_producer(kernel) || contains<WarpRole>(consumer.body)) return kernel;
  const Turns turns(env);
  consumer.body = rewrite<For>(consumer.body, [&](For loop, const Stmt& s) {
    std::vector<Stmt> stmts = statements(loop.body);
    if (std::ranges::none_of(stmts, starts_gemm) || !contains<Parallel>(s)) return s;
    const auto turn = find_turn(stmts, env);
    if (!turn) {
      report.decline(s.loc(), "ping-pong", turn.why());
      return s;
    }
    report.take(s.loc(), "ping-pong", "the warpgroups take turns at the tensor cores");
    Stmt& first = stmts[turn->first];
    Stmt& last = stmts[turn->second];
    last = block({last, {last.loc(), turns.pass()}});
    first = block({{first.loc(), turns.await()}, first});
    loop.body = block(stmts);
    return Stmt(s.loc(), loop);
  });
  if (!contains(consumer.body, Opcode::BarrierArrive)) return kernel;

  Code code(env.loc, env.facts);
  code.when(turns.is_last(), [&] { code.add(turns.pass()); });
  code.add(consumer);
  return rewrite_consumer(kernel, env, [&](const TileLoop&) { return code.finish(); });
}

}  // namespace tw
