#pragma once

#include "lower/gpu/gpu_env.h"

namespace tw {

/// Where a loop would find a fragment in other threads, and the fragment only holds what memory
/// still does, has the loop read that memory instead.
Stmt refetch_fragments(const Stmt& body, const GpuEnv& env);

}  // namespace tw
