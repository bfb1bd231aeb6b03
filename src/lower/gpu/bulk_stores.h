#pragma once

#include "lower/gpu/schedule/warp_roles.h"
#include "lower/place.h"

namespace tw {

/// Sends through the copy engine what a loop over an accumulator stores to a tensor, which its
/// threads could only write in small scattered pieces.
///
/// Each warp lays its own 16 rows down in shared memory, up to 128 bytes of each at a time, and its
/// leader starts a store; so no warp waits for another. The space for that is appended to
/// `placement`, up to `budget` bytes in all; a loop for which there is no room is left as it is.
/// Atomic additions go the same way. A store under a condition does if that holds for the whole
/// box. Where there is no engine, the warp itself writes its rows out, in the widest vectors.
Role use_bulk_stores(Role role, Placement& placement, int64_t budget, GpuContext& context);

/// The shared memory with which those stores would run at full speed.
int64_t staging_bytes(const Stmt& body, const GpuContext& context);

}  // namespace tw
