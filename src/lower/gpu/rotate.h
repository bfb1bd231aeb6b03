#pragma once

#include "lower/gpu/episodes.h"

namespace tw {

/// Runs the product that ends a pipelined loop's body one iteration late, right after the next
/// iteration's first product, and ahead of all work that does not need it:
///
///     for j:                     first(0); work(0); rest(0)
///       first(j)                 for j from 1:
///       work(j); rest(j)    ->     first(j); last(j - 1); work(j); rest(j)
///       last(j)                  last(n - 1)
///
/// The tensor cores then have `last` to do while the threads do `work`. Statements only change
/// places where nothing orders them. A loop is left alone if its fragments, which now live longer,
/// would not fit in `registers` of each thread. `streamed` are the copies that a producer makes.
Stmt rotate_loops(const Stmt& body, const Episodes& streamed, int registers, GpuContext& context);

}  // namespace tw
