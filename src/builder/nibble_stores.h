#pragma once

#include "builder/aliases.h"

namespace tw {

/// Where neighbouring iterations of a Parallel, or a tile operation, write both halves of each byte
/// of a tensor of 4-bit elements, stores whole bytes, through a new alias.
Stmt pair_nibble_stores(const Kernel& kernel, Aliases& aliases);

}  // namespace tw
