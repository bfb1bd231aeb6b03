#pragma once

#include "lower/env.h"

namespace tw {

/// Lets memory work while GEMMs do. What a copy from a tensor, or a GEMM that reads one in
/// place, will read when its loops next come to it is prefetched by the GEMM that follows it, in
/// equal shares if that is in an inner loop. So is a small part of a tensor that is stored to just
/// after a GEMM. Each share is a loop of its own just before the Gemm.
Stmt prefetch_tensors(const Stmt& body, const CpuEnv& env);

/// Whether a statement is such a loop.
bool is_prefetch(const Stmt& s);

}  // namespace tw
