#pragma once

#include "lower/gpu/gpu_env.h"

namespace tw {

inline constexpr int64_t kLongestUnrolled = 64;

/// Unrolls the short loops that index a thread's arrays, which would otherwise live in slow memory;
/// those that divide by a function of their index; and those whose loads from tensors can then be
/// under way together. If the grid has too few threads to hide the latency of memory, longer loops
/// are unrolled in part for that.
Stmt unroll_loops(const Stmt& body, const GpuEnv& env);

/// Where a thread reads its array at one of a few places that only the run decides, has it choose
/// between their values instead. Its indices must have been guarded.
Stmt keep_arrays_in_registers(const Stmt& body);

}  // namespace tw
