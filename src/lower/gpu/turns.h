#pragma once

#include "lower/gpu/roles.h"

namespace tw {

/// In a loop that starts several products and then works while they run, has the warpgroups take
/// turns at starting them. So one's work falls under another's products, where otherwise all would
/// want the tensor cores at once and then all leave them idle.
Role take_turns(Role consumer, GpuContext& context);

}  // namespace tw
