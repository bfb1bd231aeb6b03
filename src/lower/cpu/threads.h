#pragma once

#include "lower/env.h"

namespace tw {

/// Lets one task stand for all the threads of a block. Each statement that is per-thread becomes a
/// loop over them, and what they keep from one such statement to the next gets an axis for them.
/// So all threads finish a statement before any begins the next, which is what barriers promise.
Stmt loop_over_threads(const Stmt& body, const Env& env);

}  // namespace tw
