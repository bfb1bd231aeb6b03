#pragma once

#include "lower/gpu/gpu_env.h"

namespace tw {

/// Refuses a program's own cluster where the target has none, and gives the operations on mbarriers
/// the scope of the cluster where data passes between blocks by way of them. That costs a fence for
/// each arrival, which is spared where arrivals only say that a tile is free.
Stmt scope_cluster_barriers(const Stmt& body, const GpuEnv& env);

}  // namespace tw
