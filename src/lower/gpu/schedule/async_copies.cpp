#include "lower/gpu/schedule/async_copies.h"

#include <algorithm>
#include <numeric>

#include "analysis/roles.h"
#include "analysis/simplify.h"
#include "ir/traverse.h"
#include "lower/gpu/memory/gathers.h"
#include "lower/gpu/schedule/live_ranges.h"

namespace tw {
namespace {

std::optional<Declined> obstacle(const Buffer& tile, const std::vector<LiveRange>& ranges,
                                 const GpuEnv& env) {
  if (env.kernel.schedules_itself)
    return because("the kernel schedules itself; use T.tma_copy or T.async_copy");
  std::set<const void*> loops;
  for (const LiveRange& range : ranges) {
    const auto* loop = range.loop.as<For>();
    if (!loop && range.stages > 1) return because("it is under a condition");
    if (!loop || loop->stages < 2)
      return because("its loop has too few stages; use T.Pipelined(n, num_stages=3)");
    if (jumps_out(loop->body)) return because("its loop may end early");
    if (contains(range.loop, Opcode::Observe)) return because("its loop waits for other ranks");
    if (!loops.insert(range.loop.id()).second)
      return because("its loop fills '", tile->name, "' twice");
  }
  // An inner pipeline would take the stages that an outer one is filling.
  for (const LiveRange& range : ranges) {
    if (any_stmt(range.loop.as<For>()->body, [&](const Stmt& s) { return loops.contains(s.id()); }))
      return because("an inner loop fills '", tile->name, "' too");
  }
  return std::nullopt;
}

Stmt pipeline(For loop, const SourceLoc& loc, const Schedule& schedule, const GpuEnv& env) {
  Code code(loc, env.facts);
  // The extent is needed in every iteration, but must be what it was before the first.
  if (reads_memory(loop.extent)) loop.extent = code.let("count", loop.extent);
  std::vector<Stmt> early;
  std::vector<Stmt> late;
  std::vector<Buffer> tiles;
  for (const Stmt& s : statements(loop.body)) {
    if (starts_filling(s)) {
      early.push_back(s);
      tiles.push_back(tile_filled_by(s.as<Async>()->operation));
    } else {
      if (s.as<Let>()) early.push_back(s);
      late.push_back(s);
    }
  }

  const int stages = std::min(loop.stages, schedule.stages);
  const auto in_slots_of = [&](Stmt s, const Expr& iteration) {
    for (const Buffer& tile : tiles)
      s = add_leading_index(s, tile, schedule.versions.at(tile),
                            cast(DType::I32, iteration % stages));
    return s;
  };
  // Every iteration closes a group, be it empty, so that a wait can count back a fixed number.
  const auto start = [&](const Expr& iteration) {
    code.when(lt(iteration, loop.extent), [&] {
      code.add(
          simplify(in_slots_of(substitute(clone(block(early)), {{loop.var, iteration}}), iteration),
                   env.facts));
    });
    code.run(Opcode::CopyAsyncCommit);
  };

  code.loop("ahead", constant(loop.var.type(), stages - 1), LoopKind::Rolled, start);
  // Starting before the wait keeps one more copy under way, and takes a second barrier. That pays
  // where memory sets the pace.
  const bool starts_first = !contains<Gemm>(loop.body);
  const Stmt body = code.capture([&] {
    Instruction wait{Opcode::CopyAsyncWait, {}, {.count = stages - (starts_first ? 1 : 2)}};
    for (const Buffer& tile : tiles) wait.completes.push_back(schedule.versions.at(tile));
    if (!starts_first) code.add(wait);
    start(loop.var + (stages - 1));
    if (starts_first) code.add(wait);
    code.add(in_slots_of(block(late), loop.var));
  });
  code.add(For{loop.var, loop.extent, body, LoopKind::Rolled});
  return code.finish();
}

}  // namespace

EarlyLoads loads_for_threads(const Stmt& body, const GpuEnv& env) {
  EarlyLoads loads = find_live_ranges(body, env, Issuer::Threads,
                                      [&](const Stmt& s) { return obstacle_to_cp_async(s, env); });
  std::erase_if(loads.ranges, [&](const auto& entry) {
    const auto why = obstacle(entry.first, entry.second, env);
    if (why) loads.declined[entry.first] = *why;
    return why.has_value();
  });
  return loads;
}

Stmt start_copies_early(const Stmt& body, const Schedule& schedule, const GpuEnv& env) {
  if (schedule.by_threads.empty()) return body;
  // What an inner pipeline starts stands in its own loops, so an outer one leaves it alone.
  return rewrite<For>(body, [&](const For& loop, const Stmt& s) {
    return std::ranges::any_of(statements(loop.body), starts_filling)
               ? pipeline(loop, s.loc(), schedule, env)
               : s;
  });
}

}  // namespace tw
