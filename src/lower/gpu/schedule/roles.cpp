#include "lower/gpu/schedule/roles.h"

#include <algorithm>

#include "ir/operators.h"
#include "support/integer.h"
#include "target/instructions.h"

namespace tw {

int producer_threads(const GpuEnv& env) {
  const int group = kWarpgroupWarps * env.target.warp_size;
  return env.target.has_wgmma && env.threads() % group == 0 ? group : env.target.warp_size;
}

Expr drives_tma(const GpuEnv& env) { return both(eq(env.warp, env.whole_warps()), env.leader); }

bool has_producer(const Stmt& kernel) {
  return any_stmt(kernel,
                  [](const Stmt& s) { return s.as<TileLoop>() && s.as<TileLoop>()->is_producer; });
}

TileLoop consumer_loop(const Stmt& kernel) {
  TileLoop found;
  for_each<TileLoop>(kernel, [&](const TileLoop& loop) {
    if (!loop.is_producer) found = loop;
  });
  return found;
}

int launched_threads(const Kernel& kernel) {
  int count = kernel.threads;
  for (const Stmt& s : statements(kernel.body)) {
    if (const auto* role = s.as<WarpRole>()) count = std::max(count, role->threads.end());
  }
  return count;
}

Stmt rewrite_roles(const Stmt& kernel, const GpuEnv& env, const std::function<Stmt(TileLoop)>& f) {
  const Expr warps = i32(ceil_div(env.threads(), env.target.warp_size));
  const bool has_two = has_producer(kernel);
  return rewrite<TileLoop>(kernel, [&](const TileLoop& loop, const Stmt&) {
    const Facts::Given role(env.facts,
                            loop.is_producer ? ge(env.warp, warps) : lt(env.warp, warps));
    if (has_two) env.facts.learn(loop.body);
    return f(loop);
  });
}

Stmt rewrite_consumer(const Stmt& kernel, const GpuEnv& env,
                      const std::function<Stmt(TileLoop)>& f) {
  return rewrite_roles(kernel, env, [&](const TileLoop& loop) {
    return loop.is_producer ? Stmt(env.loc, loop) : f(loop);
  });
}

}  // namespace tw
