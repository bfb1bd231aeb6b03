#pragma once

#include <set>

#include "ir/stmt.h"

namespace tw {

/// The statements after which a very long basic block should be split by a branch that does
/// nothing. NVRTC's time grows faster than the square of a basic block's length.
std::set<const void*> find_basic_block_splits(const Stmt& body);

}  // namespace tw
