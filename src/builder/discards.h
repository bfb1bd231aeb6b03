#pragma once

#include "ir/stmt.h"

namespace tw {

/// Takes the result from each foreign call whose value nothing uses. Programs often give a dtype
/// for a function that returns nothing.
Stmt discard_unused_results(const Stmt& body);

}  // namespace tw
