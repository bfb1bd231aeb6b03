#include "lower/gpu/schedule/roles.h"

#include "target/instructions.h"

namespace tw {

int producer_threads(const GpuContext& context) {
  const int group = kWarpgroupWarps * context.target.warp_size;
  return context.target.has_wgmma && context.threads() % group == 0 ? group
                                                                    : context.target.warp_size;
}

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

Stmt rewrite_consumer(const Stmt& kernel, const std::function<Stmt(TileLoop)>& f) {
  return rewrite<TileLoop>(
      kernel, [&](const TileLoop& loop, const Stmt& s) { return loop.is_producer ? s : f(loop); });
}

}  // namespace tw
