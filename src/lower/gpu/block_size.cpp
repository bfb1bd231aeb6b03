#include "lower/gpu/block_size.h"

#include <algorithm>

#include "analysis/roles.h"
#include "analysis/uniformity.h"
#include "lower/gpu/duration.h"
#include "lower/passes.h"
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

/// Leaving something to one thread tells nothing of the others.
bool could_count_its_threads(const Kernel& kernel) {
  const auto is_particular = [](const Stmt& s) {
    return s.as<WarpRole>() || s.as<Call>() || (s.as<Instruction>() && !is_plain_barrier(s));
  };
  const Stmt rest = rewrite<If>(kernel.body, [&](const If& branch, const Stmt& s) {
    const bool is_alone =
        only_thread(s, kernel.thread).has_value() && !uses(branch.then_body, kernel.thread) &&
        std::ranges::all_of(effects_of(s).writes,
                            [](const Buffer& b) { return b->scope <= Scope::Shared; }) &&
        !jumps_out(s);
    return is_alone ? Stmt() : s;
  });
  return any_stmt(kernel.body, is_particular) || is_scheduled_by_hand(kernel.body) ||
         tells_threads_apart(kernel) || uses(rest, kernel.thread) ||
         !Uniformity(rest, {kernel.thread}).per_thread_parts(rest).empty();
}

int threads_for_accumulators(const GpuEnv& env, Report& report) {
  constexpr int64_t kMostSumsPerThread = 191;
  int64_t total = 0;
  for_each_stmt(env.kernel.body, [&](const Stmt& s) {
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

struct Trial {
  Duration estimate;
  size_t slow_forms;
};

Trial try_out(Kernel kernel, int threads, const GpuEnv& env, LayOut lay_out) {
  kernel.threads = threads;
  Options quiet = env.options;
  quiet.observer = nullptr;
  const Env trial(env, kernel, quiet);
  Lowered told;
  Report report(told, false);
  const Kernel laid_out = lay_out(trial, env.target, report);
  return {estimate_duration(env_of<GpuEnv>(laid_out, trial, env.target)), told.remarks.size()};
}

}  // namespace

Kernel widen_block(Kernel kernel, const GpuEnv& env, Report& report, LayOut lay_out) {
  constexpr double kClearGain = 0.8;
  if (could_count_its_threads(kernel)) return kernel;
  const int given = kernel.threads = threads_for_accumulators(env, report);
  // More warps than an SM has tensor cores would only fetch the same operands again.
  const int most = (contains<Gemm>(kernel.body) ? 4 : 16) * 32;
  if (!env.options.widening || !env.options.automatic_barriers || 2 * given > most) return kernel;
  Trial best = try_out(kernel, given, env, lay_out);
  while (best.estimate.is_starved && 2 * kernel.threads <= most) {
    const Trial wider = try_out(kernel, 2 * kernel.threads, env, lay_out);
    if (!(wider.estimate.cycles < kClearGain * best.estimate.cycles) ||
        wider.slow_forms > best.slow_forms)
      break;
    best = wider;
    kernel.threads *= 2;
  }
  if (kernel.threads != given) {
    report.take(env.loc, "a wider block", kernel.threads, " threads instead of ", given,
                ", which would leave the SMs short of warps or of registers");
  }
  return kernel;
}

/// Matrix instructions and reductions think in warps and lanes, and their indices simplify best in
/// those terms.
Kernel number_threads(Kernel kernel, const GpuEnv& env) {
  const Stmt& body = kernel.body;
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
