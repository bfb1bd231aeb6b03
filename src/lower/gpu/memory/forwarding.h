#pragma once

#include "lower/gpu/gpu_env.h"

namespace tw {

/// Drops the shared tiles that only pass values between a tensor and one loop, where the loop's
/// layout lets it use the tensor at least as well itself: by coalesced accesses, or by
/// `use_bulk_stores`. A tile that a pipeline could load ahead stays.
Stmt forward_tiles(const Stmt& body, const GpuEnv& env);

}  // namespace tw
