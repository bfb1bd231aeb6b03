#include "lower/gpu/block_size.h"

#include "analysis/teams.h"
#include "analysis/uniformity.h"
#include "support/integer.h"

namespace tw {
namespace {

/// The elements of all the accumulators, which within a loop are taken to be live at once.
int64_t sums_in(const Stmt& s) {
  std::map<Buffer, int64_t> sums;
  for_each<Gemm>(s, [&](const Gemm& gemm) { sums[gemm.c.buffer] = gemm.m() * gemm.n(); });
  int64_t total = 0;
  for (const auto& [buffer, count] : sums) total += count;
  return total;
}

/// A block whose accumulators would not fit its threads' registers gets twice as many threads,
/// while that adds registers, unless the program could tell.
void widen_block(const Stmt& body, GpuContext& context) {
  constexpr int64_t kMostSumsPerThread = 191;
  const Var& thread = context.kernel.thread;
  const auto is_particular = [](const Stmt& s) {
    return s.as<Team>() || s.as<Call>() || (s.as<Instruction>() && !is_plain_barrier(s));
  };
  if (uses(body, thread) || any_stmt(body, is_particular) || is_scheduled_by_hand(body) ||
      !Uniformity(body, {thread}).per_thread_parts(body).empty())
    return;
  int64_t total = 0;
  for_each_stmt(body, [&](const Stmt& s) {
    if (s.as<Gemm>() || s.as<For>() || s.as<While>()) total = std::max(total, sums_in(s));
  });
  int& threads = context.kernel.threads;
  while (total > kMostSumsPerThread * threads &&
         2 * threads * 256 <= context.target.registers_per_sm)
    threads *= 2;
  if (threads != context.threads()) {
    context.take(context.loc, "a wider block", threads, " threads instead of ", context.threads(),
                 ", so that its ", total, " accumulators fit their registers");
  }
  context.team.count = threads;
  context.facts.define_index(thread, i32(threads));
}

}  // namespace

/// Matrix instructions and reductions think in warps and lanes, and their indices simplify best in
/// those terms.
Stmt number_threads(const Stmt& body, GpuContext& context) {
  widen_block(body, context);
  const int lanes = context.target.warp_size;
  if (context.threads() > context.target.max_threads) {
    throw CompileError(context.loc, "this kernel has ", context.threads(),
                       " threads, but a block on ", context.target.arch, " can have ",
                       context.target.max_threads);
  }
  context.facts.define_index(context.warp, i32(ceil_div(context.threads(), lanes)));
  context.facts.define_index(context.lane, i32(lanes));
  const bool by_warp = contains<Gemm>(body) || contains<Update>(body) || contains<Team>(body);
  context.thread = by_warp ? context.warp * lanes + context.lane : context.kernel.thread;
  return body;
}

}  // namespace tw
