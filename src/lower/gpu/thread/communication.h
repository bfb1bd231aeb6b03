#pragma once

#include "lower/gpu/gpu_env.h"

namespace tw {

/// Moves each Observe behind the loops and branches around it that depend on data, so that a
/// producer, which follows only indices, can count them too.
Stmt hoist_observations(const Stmt& body, const GpuEnv& env);

/// Drops the marks of communication, and gives the library's puts and gets to the first warp.
/// Assertions fail through the link: that ends the job, and needs no call, which would slow wgmma.
Stmt expand_communication(const Stmt& body, const GpuEnv& env);

}  // namespace tw
