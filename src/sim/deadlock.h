#pragma once

#include "sim/machine.h"

namespace tw::sim {

/// Throws a KernelFault that says who in `cluster` waits for what. Nothing in it can move.
[[noreturn]] void report_deadlock(Cluster& cluster);

}  // namespace tw::sim
