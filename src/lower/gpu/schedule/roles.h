#pragma once

#include <functional>

#include "lower/gpu/gpu_env.h"

/// A kernel at the scheduled level:
///
///     shared tiles; pipes
///     threads of the producer:  start; each tile as producer: ...; end
///     threads of the consumer:  start; each tile: ...; end
///
/// The consumer has the user's threads, and may be the only role.
namespace tw {

/// How many threads a producer adds: a warpgroup where that lets it give its registers away.
int producer_threads(const GpuEnv& env);

/// Picks the one of them that issues TMA's instructions.
Expr drives_tma(const GpuEnv& env);

bool has_producer(const Stmt& kernel);
int launched_threads(const Kernel& kernel);
TileLoop consumer_loop(const Stmt& kernel);

/// Puts what `f` makes of it in place of each role's TileLoop. Meanwhile the facts are the role's.
Stmt rewrite_roles(const Stmt& kernel, const GpuEnv& env, const std::function<Stmt(TileLoop)>& f);
/// The same for the consumer alone.
Stmt rewrite_consumer(const Stmt& kernel, const GpuEnv& env,
                      const std::function<Stmt(TileLoop)>& f);

}  // namespace tw
