#include "lower/gpu/schedule/waits.h"

#include <algorithm>
#include <deque>
#include <span>

#include "analysis/slices.h"
#include "lower/gpu/expand_gemm.h"
#include "lower/gpu/gathers.h"

namespace tw {
namespace {

/// Goes through one block, and knows which of its GEMMs are running.
class WaitPlacer {
 public:
  WaitPlacer(const Stmt& body, GpuContext& context)
      : graph_(context.graph_of(body)), context_(context) {}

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
    Code code(gemm.loc(), context_.facts);
    for (const Buffer& operand : {gemm.as<Gemm>()->c.buffer, gemm.as<Gemm>()->a.buffer}) {
      const auto holds = [&](const Running& r) { return graph_.effects(r.node).touches(operand); };
      if (operand.in(Scope::Fragment) && std::ranges::none_of(running_, holds))
        pin(code, context_.registers(operand));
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
      Gemm start = *gemm.as<Gemm>();
      Gemm end = start;
      start.asynchronous = true;
      end.clear = boolean(false);
      end.finishes_before = static_cast<int>(running_.size());
      done_[oldest.place] = block({oldest.pins, {gemm.loc(), start}});
      done_.push_back(block({{gemm.loc(), end}, pin_idle_registers(gemm)}));
    }
  }

  DependenceGraph graph_;
  GpuContext& context_;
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

}  // namespace

bool must_await(const Stmt& running, const Stmt& next, bool is_joined) {
  if (!next.as<Gemm>()) return is_joined;
  return !is_warpgroup_gemm(next) ||
         (is_joined && next.as<Gemm>()->c.buffer != running.as<Gemm>()->c.buffer);
}

bool only_multiplies(const For& loop) {
  return std::ranges::all_of(statements(loop.body), [](const Stmt& s) {
    return keeps_count(s) || tile_filled_by(s) ||
           (is_warpgroup_gemm(s) && s.as<Gemm>()->a.buffer.in(Scope::Shared));
  });
}

Stmt place_waits(const Stmt& body, GpuContext& context) {
  if (!any_stmt(body, is_warpgroup_gemm)) return body;
  std::vector<Stmt> stmts = statements(body);
  for (Stmt& s : stmts) {
    if (const auto* op = s.as<For>(); op && !only_multiplies(*op)) {
      For loop = *op;
      loop.body = place_waits(op->body, context);
      s = {s.loc(), loop};
    } else if (const auto* branch = s.as<If>()) {
      s = {s.loc(), If{branch->condition, place_waits(branch->then_body, context),
                       place_waits(branch->else_body, context)}};
    }
  }
  return WaitPlacer(block(stmts), context).place();
}

}  // namespace tw
