#pragma once

#include "lower/gpu/gpu_env.h"

namespace tw {

/// A loop over a part of a GEMM's fragment, which no layout of its own would find in place, goes
/// over the whole fragment instead, and skips the rest.
Stmt extend_loops(const Stmt& body, const GpuEnv& env);

}  // namespace tw
