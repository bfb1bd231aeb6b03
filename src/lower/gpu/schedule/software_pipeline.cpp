#include "lower/gpu/schedule/software_pipeline.h"

#include <algorithm>

#include "analysis/simplify.h"
#include "lower/gpu/memory/registers.h"
#include "lower/gpu/memory/spill.h"
#include "lower/gpu/schedule/modulo_schedule.h"
#include "lower/gpu/schedule/producer.h"
#include "lower/gpu/schedule/waits.h"

namespace tw {
namespace {

constexpr std::string_view kFeature = "software pipelining";

/// Scheduling takes cubic time.
constexpr int kMostNodes = 200;
/// Beside its fragments, a thread needs about so many registers in a software pipeline.
constexpr int kRegistersBesideFragments = 22;

/// Writes the prologue, the steady loop and the drain of a schedule with two stages.
Stmt expand(const For& loop, const SourceLoc& loc, const DependenceGraph& graph,
            const ModuloScheduler& scheduler, const ModuloSchedule& schedule,
            const LiveRanges& produced, Facts& facts) {
  std::vector<int> late;
  Effects carried;
  for (const auto& [node, stage] : schedule.slots) {
    if (stage == 0) continue;
    late.push_back(node);
    carried.add(graph.effects(node));
  }
  std::vector<Stmt> second_stage;
  for (const int node : scheduler.names_for(late)) second_stage.push_back(graph[node]);
  for (const int node : late) second_stage.push_back(graph[node]);

  // Fragments, and all that the second stage reads, outlive the iteration that made them. So do a
  // producer's tiles, or the prologue would have stages of its own.
  Code code(loc, facts);
  const auto lasts = [&](const Buffer& b) {
    return b.in(Scope::Fragment) || carried.touches(b) || produced.contains(b);
  };
  for_each<Allocate>(loop.body, [&](const Allocate& op) {
    if (lasts(op.buffer)) code.add(op);
  });
  const auto at = [&](const Expr& index, const std::vector<Stmt>& stmts) {
    return substitute(clone(drop_allocations(block(stmts), lasts)), {{loop.var, index}});
  };
  std::vector<Stmt> first_stage;
  std::vector<Stmt> steady;
  for (const auto& [node, stage] : schedule.slots) {
    if (stage == 0) first_stage.push_back(graph[node]), steady.push_back(graph[node]);
    if (node == late.back()) steady.push_back(at(loop.var - 1, second_stage));
  }

  const Var count = code.let("count", loop.extent);
  code.when(gt(count, 0), [&] { code.add(at(constant(count.type(), 0), first_stage)); });
  const Var index(loop.var.name(), loop.var.type());
  code.add(For{index, count - 1, at(index + 1, steady), loop.loop_kind, loop.stages});
  code.when(gt(count, 0), [&] { code.add(at(count - 1, second_stage)); });
  return code.finish();
}

std::optional<Declined> obstacle(const For& loop, const DependenceGraph& graph, int registers) {
  if (graph.size() > kMostNodes) return because("the loop has over ", kMostNodes, " statements");
  if (jumps_out(loop.body)) return because("the loop may end early");
  if (std::ranges::count_if(statements(loop.body), is_warpgroup_gemm) < 2)
    return because("its GEMMs are under a condition, or in a loop of their own");
  int64_t needed = 0;
  for (const Buffer& buffer : graph.effects(0, graph.size()).touched()) {
    if (buffer.in(Scope::Fragment)) needed += buffer.storage_bytes() / 4;
  }
  if (needed <= registers) return std::nullopt;
  return because("the loop's fragments would take ", needed, " registers, and a thread can spare ",
                 registers);
}

Stmt software_pipeline(const Stmt& body, const LiveRanges& produced, const GpuEnv& env,
                       Report& report) {
  const int registers = most_consumer_registers(env) - kRegistersBesideFragments;
  return rewrite<For>(body, [&](For loop, const Stmt& s) {
    int gemms = 0;
    for_each_stmt(s, [&](const Stmt& part) { gemms += is_warpgroup_gemm(part) ? 1 : 0; });
    if (loop.stages == 0 || gemms < 2 || only_multiplies(loop)) return s;
    const DependenceGraph graph(loop.body, env.facts);
    if (const auto why = obstacle(loop, graph, registers)) {
      report.decline(s.loc(), kFeature, *why);
      return s;
    }
    const ModuloScheduler scheduler(graph, produced, env.facts);
    const Choice<ModuloSchedule> schedule = scheduler.pipelined();
    if (schedule) {
      const auto last = std::ranges::max(
          schedule->slots, {}, [](const auto& slot) { return std::pair(slot.stage, slot.node); });
      report.take(s.loc(), kFeature, "the GEMM of line ", graph[last.node].loc().line(),
                  " runs one iteration late");
      return expand(loop, s.loc(), graph, scheduler, *schedule, produced, env.facts);
    }
    report.decline(s.loc(), kFeature, schedule.why());
    std::vector<Stmt> ordered;
    for (const auto& slot : scheduler.flat().slots) ordered.push_back(graph[slot.node]);
    loop.body = block(ordered);
    return Stmt(s.loc(), loop);
  });
}

}  // namespace

Stmt overlap_gemms(const Stmt& body, const GpuEnv& env, Report& report) {
  if (!env.options.overlap || contains<WarpRole>(body) || !any_stmt(body, is_warpgroup_gemm))
    return body;
  const Choice<EarlyLoads> loads = loads_for_producer(body, env);
  if (!loads || loads->ranges.empty()) return body;
  const Stmt pipelined = simplify(software_pipeline(body, loads->ranges, env, report), env.facts);
  env.facts.learn(pipelined);
  Stmt overlapped = place_waits(pipelined, env);
  if (place_plainly(overlapped, env).bytes <= env.target.shared_bytes_per_block) return overlapped;
  report.decline(env.loc, "overlap of GEMMs", because("shared memory is full"));
  return body;
}

}  // namespace tw
