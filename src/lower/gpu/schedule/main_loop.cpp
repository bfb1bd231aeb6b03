#include "lower/gpu/schedule/main_loop.h"

#include <algorithm>

#include "analysis/simplify.h"

namespace tw {
namespace {

/// The loop's body, with a GEMM that clears in the first iteration as one that always adds.
Stmt as_accumulation(const For& loop, const Facts& facts) {
  Substitution names;
  for_each<Let>(loop.body, [&](const Let& let) {
    if (let.var.dtype() == DType::Bool && !reads_memory(let.value)) names[let.var] = let.value;
  });
  return rewrite<Gemm>(loop.body, [&](Gemm gemm, const Stmt& s) {
    const Expr clears_later = substitute(substitute(gemm.clear, names), {{loop.var, loop.var + 1}});
    if (can_prove(negation(clears_later), facts)) gemm.clear = boolean(false);
    return Stmt(s.loc(), gemm);
  });
}

bool is_seen_outside(const Stmt& s) {
  if (s.as<Instruction>())
    return !is_plain_barrier(s) && !is_lane_exchange(s) && !is_instruction(s, Opcode::Prefetch);
  return s.as<Call>() || (s.as<Print>() && !s.as<Print>()->fails);
}

}  // namespace

int main_loop_in(const std::vector<Stmt>& stmts) {
  const auto holds_gemm = [](const Stmt& s) { return !s.as<Gemm>() && contains<Gemm>(s); };
  return static_cast<int>(std::ranges::find_if(stmts, holds_gemm) - stmts.begin());
}

std::optional<Declined> obstacle_to_repeating(const DependenceGraph& graph, int end) {
  for (int node = 0; node < end; ++node) {
    const int line = graph[node].loc().line();
    if (any_stmt(graph[node], is_seen_outside) || jumps_out(graph[node]))
      return because("line ", line, " does more than compute values");
    for (const Buffer& buffer : graph.effects(node).writes) {
      if (buffer.in(Scope::Global))
        return because("line ", line, " writes '", buffer->name, "' before the loop ends");
    }
  }
  return std::nullopt;
}

Choice<std::vector<Buffer>> find_accumulators(const DependenceGraph& outer, int loop,
                                              const GpuEnv& env) {
  const Stmt& body = env.kernel.body;
  if (!env.can_use_tma()) return because("it needs clusters and TMA");
  if (!env.kernel.cluster.empty()) return because("the kernel has a cluster of its own");
  if (!env.options.automatic_barriers || env.kernel.schedules_itself)
    return because("the kernel schedules itself");
  if (!env.facts.tensors_are_distinct()) return because("the tensors may overlap");
  if (auto why = obstacle_to_repeating(outer, loop)) return *why;
  if (contains<WarpRole>(body) || contains(body, Opcode::GridSync) || env.communicates)
    return because("parts of the kernel wait for each other");

  const Effects epilogue = outer.effects(loop + 1, outer.size());
  const DependenceGraph graph(as_accumulation(*outer[loop].as<For>(), env.facts), env.facts);
  if (auto why = obstacle_to_repeating(graph, graph.size())) return *why;
  std::vector<Buffer> accumulators;
  for (const Buffer& buffer : graph.effects(0, graph.size()).writes) {
    if (graph.starts_afresh(buffer) && !epilogue.touches(buffer)) continue;
    for (int node = 0; node < graph.size(); ++node) {
      if (graph.effects(node).touches(buffer) && !graph.accumulates(node, buffer)) {
        return because("the loop carries '", buffer->name, "', and line ", graph[node].loc().line(),
                       " does more than add to it");
      }
    }
    if (!buffer.in(Scope::Fragment) || bytes(buffer->dtype) != 4 || buffer->fragment->overhangs() ||
        buffer->fragment->threads() != env.threads() ||
        buffer.storage_size() % kRegistersPerMove != 0)
      return because("'", buffer->name,
                     "' is not a fragment of 32-bit elements that fills every thread alike");
    accumulators.push_back(buffer);
  }
  return accumulators;
}

}  // namespace tw
