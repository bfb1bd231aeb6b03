#pragma once

#include "lower/gpu/schedule/pipes.h"

namespace tw {

/// The policy for L2 with which to load the tiles of a streamed copy; nothing for the usual one.
/// What no other turn or block will read should leave the cache first: a kernel that pipes
/// through weights then displaces little, and does not wait for dirty lines to be written back.
Expr cache_policy(const LiveRange& range, const Stmt& body, const Pipes& pipes,
                  const GpuContext& context);

}  // namespace tw
