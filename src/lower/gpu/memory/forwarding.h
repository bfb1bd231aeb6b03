#pragma once

#include "lower/gpu/gpu_env.h"

namespace tw {

/// Where a loop fills a shared tile with a value that only a copy to a tensor reads, and
/// `use_bulk_stores` can do better, makes the loop write the tensor itself.
Stmt forward_stores(const Stmt& body, const GpuEnv& env);

}  // namespace tw
