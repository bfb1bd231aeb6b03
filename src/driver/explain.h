#pragma once

#include "lower/lower.h"

namespace tw {

/// What each line of the user's program has become on a GPU: its instructions, the widths of its
/// accesses, and the bank conflicts and wasted sectors that a first warp would meet there. At a
/// kernel's own line come its threads and shared memory, and what `assembler_log` says of it.
std::vector<Remark> explain(const Function& lowered, const std::string& assembler_log);

}  // namespace tw
