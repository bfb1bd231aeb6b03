#pragma once

#include "ir/stmt.h"

namespace tw::loops {

/// Names, before each vector or unrolled loop, the numbers from tensors that are the same in all
/// its iterations. The test of an index that comes from memory is then linear, and lowering makes
/// it only once.
Stmt hoist_reads(const Stmt& root);

}  // namespace tw::loops
