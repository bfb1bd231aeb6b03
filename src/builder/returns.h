#pragma once

#include "ir/stmt.h"

namespace tw {

/// Replaces the jumps that end a thread by conditions on what follows them. Barriers do not wait
/// for threads that have ended, so here those threads still come to them.
Stmt remove_returns(const Kernel& kernel);

}  // namespace tw
