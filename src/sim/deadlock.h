#pragma once

#include "sim/machine.h"

namespace tw::sim {

/// Throws a fault that says who waits for what, given that no resident thread can move.
[[noreturn]] void report_deadlock(Machine& machine, int64_t blocks_not_started);

}  // namespace tw::sim
