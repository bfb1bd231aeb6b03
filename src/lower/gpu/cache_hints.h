#pragma once

#include "lower/gpu/streams.h"

namespace tw {

/// The policy for L2 with which to load the tiles of a streamed copy; nothing for the usual one.
/// What no other turn or block will read should leave the cache first: a kernel that streams
/// through weights then displaces little, and does not wait for dirty lines to be written back.
Expr cache_policy(const Episode& episode, const Stmt& body, const Streams& streams,
                  const GpuContext& context);

}  // namespace tw
