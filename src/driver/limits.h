#pragma once

#include "ir/function.h"

namespace tw {

/// Throws CompileError, at the line that adds most, if a lowered function would keep a C or CUDA
/// compiler busy for minutes. Loops of more than `longest_unrolled` turns count once.
void check_code_size(const Function& lowered, int64_t longest_unrolled);

}  // namespace tw
