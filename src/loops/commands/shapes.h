#pragma once

#include "loops/commands/names.h"

namespace tw::loops {

/// Refuses a loop whose iterations cannot be renumbered.
void require_countable(const Loop& loop);

/// Cuts a loop into tiles. An empty name is made of the loop's own.
void split_loop(Nest& nest, Span body, int64_t size, std::string outer, std::string inner);

}  // namespace tw::loops
