#pragma once

#include "sim/baton.h"
#include "sim/machine.h"

namespace tw::sim {

/// Says who waits for what, given that no resident thread can move. The text is in lines that each
/// start with a line break.
Baton::Stall describe_deadlock(Machine& machine, int64_t blocks_not_started);

}  // namespace tw::sim
