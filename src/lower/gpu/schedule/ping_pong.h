#pragma once

#include "lower/gpu/gpu_env.h"

namespace tw {

/// In a loop that issues several GEMMs and then works while they run, has the warpgroups take turns
/// at issuing them. So one's work falls under another's GEMMs, where otherwise all would want the
/// tensor cores at once and then all leave them idle.
Stmt ping_pong(const Stmt& kernel, const GpuEnv& env, Report& report);

}  // namespace tw
