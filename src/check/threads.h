#pragma once

#include "ir/stmt.h"

namespace tw {

/// Throws CompileError where per-thread code and the block's shared work do not fit together:
///
/// - a tile operation or a Parallel depends on the thread;
/// - one of those, a shuffle or a barrier is reached by some threads only;
/// - threads that have parted ways pass values through a shared tile, which would need a barrier.
void check_threads(const Kernel& kernel);

}  // namespace tw
