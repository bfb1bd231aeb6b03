#pragma once

#include "lower/gpu/gpu_context.h"

namespace tw {

/// Where a loop writes a shared tile only for a copy to take it on to a tensor, and
/// `use_bulk_stores` can do better, makes the loop write the tensor itself.
Stmt skip_staging_tiles(const Stmt& body, GpuContext& context);

}  // namespace tw
