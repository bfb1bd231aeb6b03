#pragma once

#include "lower/gpu/schedule/warp_roles.h"

namespace tw {

/// In a loop that issues several GEMMs and then works while they run, has the warpgroups take turns
/// at issuing them. So one's work falls under another's GEMMs, where otherwise all would want the
/// tensor cores at once and then all leave them idle.
Role ping_pong(Role consumer, GpuContext& context);

}  // namespace tw
