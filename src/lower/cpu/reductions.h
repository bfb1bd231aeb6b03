#pragma once

#include "lower/env.h"

namespace tw {

/// Turns updates of tiles, which only their own task can reach, into loads and stores.
///
/// Where the last axis of a Parallel updates one element, the loop gathers a vector of partial
/// results and combines them at its end. Where iterations of that axis may collide in any other
/// way, it becomes serial.
Stmt lower_private_updates(const Stmt& body, const CpuEnv& env);

}  // namespace tw
