#include "lower/gpu/block_size.h"

#include "analysis/roles.h"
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
int widened_block(const Stmt& body, const GpuEnv& env, Report& report) {
  constexpr int64_t kMostSumsPerThread = 191;
  const Var& thread = env.kernel.thread;
  const auto is_particular = [](const Stmt& s) {
    return s.as<WarpRole>() || s.as<Call>() || (s.as<Instruction>() && !is_plain_barrier(s));
  };
  if (uses(body, thread) || any_stmt(body, is_particular) || is_scheduled_by_hand(body) ||
      !Uniformity(body, {thread}).per_thread_parts(body).empty())
    return env.threads();
  int64_t total = 0;
  for_each_stmt(body, [&](const Stmt& s) {
    if (s.as<Gemm>() || s.as<For>() || s.as<While>()) total = std::max(total, sums_in(s));
  });
  int threads = env.kernel.threads;
  while (total > kMostSumsPerThread * threads && 2 * threads * 256 <= env.target.registers_per_sm)
    threads *= 2;
  if (threads != env.threads()) {
    report.take(env.loc, "a wider block", threads, " threads instead of ", env.threads(),
                ", so that its ", total, " accumulators fit their registers");
  }
  return threads;
}

}  // namespace

/// Matrix instructions and reductions think in warps and lanes, and their indices simplify best in
/// those terms.
Kernel number_threads(Kernel kernel, const GpuEnv& env, Report& report) {
  const Stmt& body = kernel.body;
  kernel.threads = widened_block(body, env, report);
  if (kernel.threads > env.target.max_threads) {
    throw CompileError(env.loc, "this kernel has ", kernel.threads, " threads, but a block on ",
                       env.target.arch, " can have ", env.target.max_threads);
  }
  kernel.warp = Var("warp");
  kernel.lane = Var("lane");
  kernel.leader = Var("leader", DType::Bool);
  kernel.counts_by_warp =
      contains<Gemm>(body) || contains<Update>(body) || contains<WarpRole>(body);
  return kernel;
}

}  // namespace tw
