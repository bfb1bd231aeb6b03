#pragma once

#include <functional>

#include "lower/gpu/gpu_context.h"

/// A kernel at the scheduled level:
///
///     setup
///     threads of the producer:  start; each tile as producer: ...; end
///     threads of the consumer:  start; each tile: ...; end
///
/// The consumer has the user's threads, and may be the only role.
namespace tw {

/// How many threads a producer adds: a warpgroup where that lets it give its registers away.
int producer_threads(const GpuContext& context);

bool has_producer(const Stmt& kernel);
TileLoop consumer_loop(const Stmt& kernel);

/// Puts what `f` makes of it in place of the consumer's TileLoop.
Stmt rewrite_consumer(const Stmt& kernel, const std::function<Stmt(TileLoop)>& f);

}  // namespace tw
