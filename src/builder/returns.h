#pragma once

#include "ir/stmt.h"

namespace tw {

/// Replaces the jumps that end a thread by conditions on what follows them.
Stmt remove_returns(const Stmt& body);

}  // namespace tw
