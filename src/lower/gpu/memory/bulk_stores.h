#pragma once

#include "lower/gpu/gpu_env.h"

namespace tw {

/// Sends through TMA what a loop over an accumulator stores to a tensor, which its
/// threads could only write in small scattered pieces.
///
/// Each warp lays its own 16 rows down in shared memory, up to 128 bytes of each at a time, and its
/// leader starts a store; so no warp waits for another. The space for that comes after all
/// other shared memory; a loop for which there is no room is left as it is.
/// Atomic additions go the same way. A store under a condition does if that holds for the whole
/// box. Where there is no TMA, the warp itself writes its rows out, in the widest vectors.
Stmt use_bulk_stores(const Stmt& kernel, const GpuEnv& env);

/// The shared memory with which those stores would run at full speed.
int64_t staging_bytes(const Stmt& body, const GpuEnv& env);

}  // namespace tw
