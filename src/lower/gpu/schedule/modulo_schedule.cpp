#include "lower/gpu/schedule/modulo_schedule.h"

#include <algorithm>
#include <tuple>

#include "lower/gpu/memory/gathers.h"
#include "lower/gpu/schedule/waits.h"
#include "support/integer.h"

namespace tw {
namespace {

/// What an SM does in a cycle: multiply-adds of one byte, and simple operations.
constexpr double kTensorRate = 4096, kAluRate = 128;
constexpr double kSpecialFunction = 8, kMemoryAccess = 4;  ///< In simple operations.

/// The model is too rough to choose between intervals that are closer than this.
constexpr double kClearGain = 0.97;

double operations_in(const Stmt& body) {
  double count = 0;
  for_each_expr(body, [&](const Expr& e) {
    if (!is_float(e.dtype()) || e.as<FloatImm>() || e.as<Variable>() || e.as<Load>()) return;
    count += e.as<Unary>() && e.as<Unary>()->op >= UnaryOp::Sqrt ? kSpecialFunction : 1;
  });
  for (const Access& access : accesses_in(body))
    count += access.buffer->scope <= Scope::Shared ? kMemoryAccess : access.writes ? 1 : 0;
  return count;
}

/// Work under a condition is taken to be the exception.
double cycles_of(const Stmt& s) {
  if (const auto* branch = s.as<If>()) return cycles_of(branch->else_body);
  double cycles = 0;
  for_each<Gemm>(s, [&](const Gemm& op) {
    cycles += static_cast<double>(op.m() * op.n() * op.depth_of_a() * bytes(op.a.buffer->dtype)) /
              kTensorRate;
  });
  for_each<Copy>(s, [&](const Copy& op) {
    cycles += static_cast<double>(product(op.source.shape)) * kMemoryAccess / kAluRate;
  });
  for_each<Parallel>(s, [&](const Parallel& op) {
    cycles +=
        static_cast<double>(product(op.layout.value().shape())) * operations_in(op.body) / kAluRate;
  });
  return cycles;
}

}  // namespace

ModuloScheduler::ModuloScheduler(const DependenceGraph& graph, const LiveRanges& produced,
                                 const Facts& facts)
    : graph_(graph),
      produced_(produced),
      facts_(facts),
      edges_(graph.size()),
      carried_edges_(graph.size()),
      needs_idle_cores_(graph.size()) {
  for (int from = 0; from < graph.size(); ++from) {
    for (int to = 0; to < graph.size(); ++to) {
      const Gemm* gemm = to > from && !graph[from].as<Gemm>() ? graph[to].as<Gemm>() : nullptr;
      if (gemm && graph.effects(from).reads.contains(gemm->c.buffer))
        needs_idle_cores_[from] = true;
      edges_[from].push_back(graph.edge(from, to).has_value());
      carried_edges_[from].push_back(graph.carried_edge(from, to).has_value());
    }
  }
}

ModuloSchedule ModuloScheduler::flat() const {
  const ModuloSchedule given = timed(source_order());
  const ModuloSchedule listed = list_schedule(source_order());
  return listed.interval < kClearGain * given.interval ? listed : given;
}

Choice<ModuloSchedule> ModuloScheduler::pipelined() const {
  Choice<ModuloSchedule> best = Declined{};
  for (int node = 0; node < graph_.size(); ++node) {
    if (!is_warpgroup_gemm(graph_[node])) continue;
    const Choice<ModuloSchedule> candidate = delay(node);
    if (!best || (candidate && candidate->interval < best->interval)) best = candidate;
  }
  if (best && best->interval >= kClearGain * list_schedule(source_order()).interval)
    return because("a GEMM that ran one iteration late would hide no more of the threads' work");
  return best;
}

/// A GEMM can run late if nothing in its own iteration follows it. Its copies go with it.
Choice<ModuloSchedule> ModuloScheduler::delay(int gemm) const {
  std::vector<int> late;
  for (int node = 0; node <= gemm; ++node) {
    if (node == gemm || (is_produced(node) && edges_[node][gemm] &&
                         graph_.effects(gemm).touches(tile_filled_by(graph_[node]))))
      late.push_back(node);
  }
  for (const int node : late) {
    for (int next = node + 1; next < graph_.size(); ++next) {
      if (next != gemm && edges_[node][next])
        return Declined{describe(graph_.edge(node, next).value(), graph_[node], graph_[next])};
    }
  }
  const std::set<Buffer> written = graph_.effects(0, graph_.size()).writes;
  // These run beside the GEMM, wherever that comes.
  std::vector<int> with_it = names_for(late);
  with_it.insert(with_it.end(), late.begin(), late.end() - 1);
  for (const int name : with_it) {
    for (const Buffer& buffer : graph_.effects(name).reads) {
      if (facts_.may_alias(written, buffer))
        return because("line ", graph_[name].loc().line(), " reads '", buffer->name,
                       "', which the loop changes");
    }
  }
  std::vector<Slot> slots = source_order();
  for (const int node : late) slots[node].stage = 1;
  return list_schedule(slots);
}

std::vector<int> ModuloScheduler::names_for(const std::vector<int>& late) const {
  std::vector<int> users = late;
  for (int node = late.back(); node-- > 0;) {
    const auto* let = graph_[node].as<Let>();
    if (let && std::ranges::any_of(users, [&](int user) { return uses(graph_[user], let->var); }))
      users.push_back(node);
  }
  return {users.rbegin(), users.rend() - std::ssize(late)};
}

ModuloSchedule ModuloScheduler::list_schedule(std::vector<Slot> left) const {
  // First what leads to a GEMM of this iteration, then the late stage, then all else.
  std::vector<int> rank(graph_.size(), 2);
  for (int node = graph_.size(); node-- > 0;) {
    if (is_warpgroup_gemm(graph_[node])) rank[node] = 0;
    for (int next = node + 1; next < graph_.size(); ++next) {
      if (edges_[node][next] && rank[next] == 0) rank[node] = 0;
    }
    if (left[node].stage > 0) rank[node] = 1;
  }
  std::vector<Slot> order;
  std::vector<Slot> running;
  while (!left.empty()) {
    const auto next = std::ranges::min_element(left, {}, [&](const Slot& slot) {
      const bool is_held =
          std::ranges::any_of(left, [&](const Slot& other) { return precedes(other, slot); });
      return std::tuple(is_held, waits_before(slot, running), rank[slot.node],
                        !needs_idle_cores_[slot.node]);
    });
    running.erase(running.begin(),
                  running.begin() + static_cast<ptrdiff_t>(waits_before(*next, running)));
    if (is_warpgroup_gemm(graph_[next->node])) running.push_back(*next);
    order.push_back(*next);
    left.erase(next);
  }
  return timed(order);
}

/// The threads issue nodes in order, and the tensor cores take GEMMs in order.
ModuloSchedule ModuloScheduler::timed(std::vector<Slot> slots) const {
  double now = 0;
  std::vector<Slot> issued;
  std::vector<double> ends{0};
  for (const Slot& slot : slots) {
    now = std::max(now, ends[waits_before(slot, issued)]);
    const double cycles = is_produced(slot.node) ? 0 : cycles_of(graph_[slot.node]);
    if (is_warpgroup_gemm(graph_[slot.node])) {
      issued.push_back(slot);
      ends.push_back(std::max(now, ends.back()) + cycles);
    } else {
      now += cycles;
    }
  }
  return {std::move(slots), std::max(now, ends.back())};
}

std::vector<ModuloSchedule::Slot> ModuloScheduler::source_order() const {
  std::vector<Slot> slots;
  for (int node = 0; node < graph_.size(); ++node) slots.push_back({node});
  return slots;
}

bool ModuloScheduler::precedes(const Slot& a, const Slot& b) const {
  return a.stage == b.stage ? edges_[a.node][b.node]
                            : a.stage > b.stage && carried_edges_[a.node][b.node];
}

/// How many of the running GEMMs, which finish in order, must have done so.
size_t ModuloScheduler::waits_before(const Slot& next, const std::vector<Slot>& running) const {
  if (needs_idle_cores_[next.node]) return running.size();
  const auto holds_up = [&](const Slot& gemm) {
    return must_await(graph_[gemm.node], graph_[next.node], precedes(gemm, next));
  };
  return running.rend() - std::find_if(running.rbegin(), running.rend(), holds_up);
}

bool ModuloScheduler::is_produced(int node) const {
  const Buffer tile = tile_filled_by(graph_[node]);
  return tile && produced_.contains(tile);
}

}  // namespace tw
