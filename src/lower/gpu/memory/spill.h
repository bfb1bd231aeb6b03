#pragma once

#include "lower/gpu/gpu_env.h"
#include "lower/place.h"

namespace tw {

/// Of shared memory: for alignment, and for what the compiler adds.
inline constexpr int64_t kSharedSlack = 2048;

/// Where the shared tiles would be if no copy ran ahead.
Placement place_plainly(const Stmt& body, const GpuEnv& env);

/// If the tiles do not fit even so, keeps those that the compiler itself added in global scratch
/// memory. It throws CompileError if the user's own are too large.
Stmt spill_stand_ins(const Stmt& body, const GpuEnv& env, Report& report);

}  // namespace tw
