#include "lower/gpu/schedule/waits.h"

#include <algorithm>
#include <deque>
#include <span>

#include "analysis/dependence_graph.h"
#include "analysis/slices.h"
#include "lower/gpu/memory/gathers.h"
#include "lower/gpu/thread/expand_gemm.h"

namespace tw {
namespace {

Await await(const std::vector<Stmt>& gemms, int left_running) {
  Await wait{left_running};
  for (const Stmt& s : gemms) {
    const Gemm& gemm = *s.as<Gemm>();
    for (const auto input : gemm.inputs()) wait.operands.push_back((gemm.*input).buffer);
    if (std::ranges::count(wait.accumulators, gemm.c.buffer) == 0)
      wait.accumulators.push_back(gemm.c.buffer);
  }
  return wait;
}

/// Goes through one block, and knows which of its GEMMs are running.
class WaitPlacer {
 public:
  WaitPlacer(const Stmt& body, const GpuEnv& env) : graph_(body, env.facts), env_(env) {}

  Stmt place() {
    for (int node = 0; node < graph_.size(); ++node) {
      const Stmt& s = graph_[node];
      const auto holds_up = [&](const Running& r) {
        return must_await(graph_[r.node], s, graph_.edge(r.node, node).has_value());
      };
      finish(std::find_if(running_.rbegin(), running_.rend(), holds_up).base() - running_.begin());
      if (is_warpgroup_gemm(s)) running_.push_back({node, pin_idle_registers(s), done_.size()});
      done_.push_back(s);
    }
    finish(running_.size());
    return block(done_);
  }

 private:
  struct Running {
    int node;
    Stmt pins;
    size_t place;  ///< In `done_`.
  };

  /// Pins those of a GEMM's fragments that no running one has.
  Stmt pin_idle_registers(const Stmt& gemm) const {
    Code code(gemm.loc(), env_.facts);
    for (const Buffer& operand : fragments_of(*gemm.as<Gemm>())) {
      const auto holds = [&](const Running& r) { return graph_.effects(r.node).touches(operand); };
      if (std::ranges::none_of(running_, holds)) pin(code, operand.registers());
    }
    return code.finish();
  }

  bool overlaps_nothing(const Running& running) const {
    return std::ranges::all_of(std::span(done_).subspan(running.place + 1),
                               [](const Stmt& s) { return s.as<Let>() || s.as<Allocate>(); });
  }

  /// Waits for the oldest GEMMs.
  void finish(size_t count) {
    if (count == 1 && running_.size() == 1 && overlaps_nothing(running_[0]))
      return running_.clear();

    for (; count > 0; --count) {
      const Running oldest = running_.front();
      running_.pop_front();
      const Stmt& gemm = graph_[oldest.node];
      const Await end = await({gemm}, static_cast<int>(running_.size()));
      done_[oldest.place] = block({oldest.pins, {gemm.loc(), Async{gemm}}});
      done_.push_back(block({{gemm.loc(), end}, pin_idle_registers(gemm)}));
    }
  }

  DependenceGraph graph_;
  const GpuEnv& env_;
  std::vector<Stmt> done_;
  std::deque<Running> running_;  ///< The oldest first.
};

bool keeps_count(const Stmt& s) {
  const Effects effects = effects_of(s);
  const auto is_simple = [](const Stmt& part) {
    return part.as<Block>() || part.as<Let>() || part.as<Allocate>() || part.as<Store>() ||
           part.as<If>();
  };
  return !any_stmt(s, std::not_fn(is_simple)) && std::ranges::all_of(effects.writes, is_variable) &&
         std::ranges::all_of(effects.reads,
                             [](const Buffer& b) { return b.in(Scope::Global) || is_variable(b); });
}

/// The releases of a loop that only multiplies, if each is of a pipe that has a slot to spare.
std::vector<Handover> releases_to_delay(const For& loop) {
  std::vector<Handover> releases;
  for (const Stmt& s : statements(loop.body)) {
    if (tile_filled_by(s)) return {};
    if (!is_step(s, Handover::Step::Release)) continue;
    const Handover& release = *s.as<Handover>();
    if (Pipe{release.pipe}.depth() < 2 ||
        std::ranges::count(releases, release.pipe, &Handover::pipe) > 0)
      return {};
    releases.push_back(release);
  }
  return only_multiplies(loop) ? releases : std::vector<Handover>();
}

Stmt delay_releases(For loop, const std::vector<Handover>& held, const SourceLoc& loc,
                    const GpuEnv& env) {
  using enum Handover::Step;
  Code code(loc, env.facts);
  if (reads_memory(loop.extent)) loop.extent = code.let("count", loop.extent);
  const auto for_held = [&](Handover::Step step) {
    for (const Handover& op : held) code.add(Handover{step, op.pipe, op.slot});
  };
  std::vector<Stmt> gemms;
  loop.body = code.capture([&] {
    for (const Stmt& s : statements(loop.body)) {
      if (s.as<Gemm>()) gemms.push_back(s);
      if (!is_step(s, Release) && !is_step(s, Advance))
        code.add(s.as<Gemm>() ? Stmt(s.loc(), Async{s}) : s);
    }
    code.add(await(gemms, static_cast<int>(gemms.size())));
    code.when(gt(loop.var, 0), [&] { for_held(ReleasePrevious); });
    for_held(Advance);
  });
  const Await last = await(gemms, 0);
  for (const Buffer& accumulator : last.accumulators) pin(code, accumulator.registers());
  code.add(loop);
  code.add(last);
  for (const Buffer& accumulator : last.accumulators) pin(code, accumulator.registers());
  code.when(gt(loop.extent, 0), [&] { for_held(ReleasePrevious); });
  return code.finish();
}

}  // namespace

bool must_await(const Stmt& running, const Stmt& next, bool is_joined) {
  if (!next.as<Gemm>()) return is_joined;
  return !is_warpgroup_gemm(next) ||
         (is_joined && next.as<Gemm>()->c.buffer != running.as<Gemm>()->c.buffer);
}

bool only_multiplies(const For& loop) {
  return std::ranges::all_of(statements(loop.body), [](const Stmt& s) {
    return keeps_count(s) || tile_filled_by(s) || s.as<Handover>() ||
           (is_warpgroup_gemm(s) && fragments_of(*s.as<Gemm>()).size() == 1);
  });
}

Stmt place_waits(const Stmt& body, const GpuEnv& env) {
  if (!any_stmt(body, is_warpgroup_gemm)) return body;
  std::vector<Stmt> stmts = statements(body);
  for (Stmt& s : stmts) {
    if (const auto* op = s.as<For>(); op && !only_multiplies(*op)) {
      For loop = *op;
      loop.body = place_waits(op->body, env);
      s = {s.loc(), loop};
    } else if (const auto* branch = s.as<If>()) {
      s = {s.loc(), If{branch->condition, place_waits(branch->then_body, env),
                       place_waits(branch->else_body, env)}};
    }
  }
  return WaitPlacer(block(stmts), env).place();
}

Stmt carry_waits(const Stmt& consumer, const GpuEnv& env) {
  return rewrite<For>(consumer, [&](const For& loop, const Stmt& s) {
    const std::vector<Handover> held = releases_to_delay(loop);
    return held.empty() ? s : delay_releases(loop, held, s.loc(), env);
  });
}

}  // namespace tw
