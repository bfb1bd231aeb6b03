#pragma once

#include "lower/gpu/gpu_env.h"

namespace tw {

/// Keeps the program's wishes for registers if they can all be granted: they are made by whole
/// warpgroups in the branches that end the kernel, and do not exceed what the block starts with.
/// What is left over goes to those that asked for least.
Kernel grant_registers(Kernel kernel, const GpuEnv& env);

/// Turns roles into branches on the warp's number, and gives each a barrier that neither the
/// program nor, if there is one, the producer uses. Drops the fences that the machine has no need
/// of.
Stmt lower_roles(const Stmt& kernel, const GpuEnv& env);

}  // namespace tw
