#pragma once

#include "sim/machine.h"
#include "sim/rank_scheduler.h"

namespace tw::sim {

/// Says who waits for what, given that no resident thread can move. The text is in lines that each
/// start with a line break.
RankScheduler::Stall describe_deadlock(Machine& machine, int64_t blocks_not_started);

}  // namespace tw::sim
