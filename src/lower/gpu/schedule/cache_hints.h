#pragma once

#include "lower/gpu/schedule/live_ranges.h"

namespace tw {

/// The policy for L2 with which to load the tiles of a streamed copy; nothing for the usual one.
/// What no other iteration or block will read should leave the cache first: a kernel that streams
/// through weights then displaces little, and does not wait for dirty lines to be written back.
Expr cache_policy(const LiveRange& range, const Stmt& body, std::optional<int> paired_axis,
                  const GpuEnv& env);

}  // namespace tw
