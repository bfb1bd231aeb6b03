#pragma once

#include "lower/gpu/gpu_context.h"

namespace tw {

/// Settles how many threads the block has, and in what terms the passes speak of them.
Stmt number_threads(const Stmt& body, GpuContext& context);

}  // namespace tw
