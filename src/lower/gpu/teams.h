#pragma once

#include "lower/gpu/gpu_context.h"

namespace tw {

/// Keeps the program's wishes for registers if they can all be granted: they are made by whole
/// warpgroups in the branches that end the kernel, and do not exceed what the block starts with.
/// What is left over goes to those that asked for least.
Stmt grant_registers(const Stmt& body, GpuContext& context);

/// Turns teams into branches on the warp's number, and gives each a barrier that neither the
/// program nor, if there is one, the producer uses. Drops the fences that the machine has no need
/// of.
Stmt lower_teams(const Stmt& kernel, GpuContext& context);

}  // namespace tw
