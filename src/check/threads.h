#pragma once

#include "ir/stmt.h"

namespace tw {

/// Throws CompileError where per-thread code and the block's shared work do not fit together:
///
/// - a tile operation depends on the thread, or only some threads communicate;
/// - shared work or a barrier is under a condition on the thread's number that makes no role;
/// - threads that have parted ways can be shown to pass values through a shared tile, with no
/// barrier between.
///
/// A condition on data that each thread has loaded may come out the same in all, so it passes.
void check_threads(const Kernel& kernel);

}  // namespace tw
