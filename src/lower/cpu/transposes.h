#pragma once

#include "lower/env.h"

namespace tw {

/// A loop that fills a transposed tile computes a few rows at a time as they lie in its source, and
/// then turns them in registers, square by square.
Stmt transpose_in_registers(const Stmt& body, const CpuEnv& env);

}  // namespace tw
