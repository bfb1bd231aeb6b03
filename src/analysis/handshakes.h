#pragma once

#include <span>

#include "ir/stmt.h"

namespace tw {

/// The buffers that a statement reads atomically in a loop, as a thread does that waits.
std::vector<Buffer> polled_by(const Stmt& s);

/// If the first statement is a branch in which some of a block's threads wait, and branches for
/// other threads follow at once that may end the wait: how many statements that makes. Otherwise 0.
/// They must run side by side, and not in order.
size_t handshake_length(std::span<const Stmt> stmts, const Kernel& kernel);

/// The waiting branch of a kernel's first such run, if it has any.
Stmt first_handshake(const Kernel& kernel);

}  // namespace tw
