#pragma once

#include "lower/block_order.h"
#include "lower/gpu/schedule/plan.h"

namespace tw {

/// Joins finished roles into one thread-level program: who runs what, on which tiles, with how many
/// registers.
Launch assemble(const Pipeline& pipeline, const BlockOrder& order, GpuContext& context);

}  // namespace tw
