#include "lower/gpu/memory/forwarding.h"

#include "analysis/dependence_graph.h"
#include "ir/traverse.h"
#include "lower/gpu/memory/box_stores.h"

namespace tw {
namespace {

bool is_always_bulk(const Parallel& loop, const GpuEnv& env) {
  const auto store = as_box_store(loop, env);
  return env.can_use_tma() && store && is_int(store->is_whole, 1);
}

/// The loop with the copy's work folded in, if it fills the copy's source and nothing else.
std::optional<Parallel> fuse(Parallel loop, const Copy& copy) {
  std::vector<Stmt> body = statements(loop.body);
  const Stmt last = body.back();
  const auto* store = last.as<Store>();
  const std::vector<Expr> point(loop.vars.begin(), loop.vars.end());
  if (!store || store->buffer != copy.source.buffer || !copy.source.is_whole() ||
      !equal(store->indices, point) || !equal(loop.extents, store->buffer->shape) ||
      copy.source.rank() != store->buffer.rank()) {
    return std::nullopt;
  }
  const Buffer& tensor = copy.destination.buffer;
  body.back() = {last.loc(),
                 Store{tensor, copy.destination.at(point), cast(tensor->dtype, store->value)}};
  loop.body = block(body);
  return loop;
}

/// The copy to a tensor that is next to use what a node has written, if it could come at once.
std::optional<int> next_copy(const DependenceGraph& graph, int node) {
  int next = node + 1;
  while (next < graph.size() && !(graph[next].as<Copy>() && graph.edge(node, next))) ++next;
  if (next == graph.size()) return std::nullopt;
  const Buffer& tile = graph[next].as<Copy>()->source.buffer;
  for (int between = node + 1; between < next; ++between) {
    if (graph.effects(between).touches(tile) || graph.edge(between, next)) return std::nullopt;
  }
  return next;
}

Stmt forward_in(const Stmt& part, const GpuEnv& env) {
  std::vector<Stmt> stmts = statements(part);
  const auto is_store = [](const Stmt& s) {
    return s.as<Copy>() && s.as<Copy>()->destination.buffer.in(Scope::Global);
  };
  if (std::ranges::none_of(stmts, is_store)) return part;
  const DependenceGraph graph(part, env.facts);
  const auto users = [&](const Buffer& b) { return users_of(b, env.kernel.body, env.facts); };
  for (int node = 0; node < graph.size(); ++node) {
    const auto next = graph[node].as<Parallel>() ? next_copy(graph, node) : std::nullopt;
    if (!next || !is_store(graph[*next])) continue;
    const Copy& copy = *graph[*next].as<Copy>();
    const Buffer& tile = copy.source.buffer;
    const auto fused = fuse(*graph[node].as<Parallel>(), copy);
    if (!fused || users(tile) != 2 || !is_always_bulk(*fused, env) ||
        users(copy.destination.buffer) != 1)
      continue;
    stmts[node] = {graph[*next].loc(), *fused};
    stmts[*next] = {};
  }
  return block(stmts);
}

}  // namespace

Stmt forward_stores(const Stmt& body, const GpuEnv& env) {
  if (contains<WarpRole>(body)) return body;
  return rewrite<Block>(body, [&](const Block&, const Stmt& s) { return forward_in(s, env); });
}

}  // namespace tw
