#pragma once

#include "lower/gpu/gpu_env.h"

namespace tw {

/// One thread's share of a Parallel that has a layout: a loop over its slots, in which fragments
/// are local arrays, and shared and global memory is moved in the widest pieces that the indices
/// allow.
Stmt expand_parallel(const Parallel& loop, const SourceLoc& loc, const GpuEnv& env);

/// The same for `count` slots from `first`, which is a multiple of `count`.
Stmt expand_slots(const Parallel& loop, const Expr& first, int64_t count, const SourceLoc& loc,
                  const GpuEnv& env);

/// Puts a thread's registers in place of the fragments in `s`. An index stands for the same slot
/// in every thread that holds the element, so `slot_part` says what the loop variables contribute.
Stmt in_registers(const Stmt& s, const std::map<Var, Expr>& slot_part);

}  // namespace tw
