#pragma once

#include "analysis/uniformity.h"

namespace tw {

/// Throws CompileError if, within a branch or loop that only some threads take, one is found to
/// read what another has just written to a shared tile. No barrier can be put between the two.
void check_exchanges(const Kernel& kernel, const Stmt& region, const Uniformity& uniformity);

}  // namespace tw
