#pragma once

#include "sim/turn.h"

/// Finds accesses that conflict and are not ordered by happens-before.
namespace tw::sim {

/// The access that the lanes of `turn` make now. An asynchronous one says `when` it will end.
Access access_by(const Turn& turn, Touch touch);
Access access_by(const Turn& turn, Touch touch, size_t when);

/// Records an access to `size` bytes within one cell, or throws if it races with an earlier one.
void track_shared(const Turn& turn, const Access& access, ThreadBlock& owner, int64_t address,
                  int64_t size);
void track_global(const Turn& turn, const Access& access, const Array& array, int64_t offset,
                  int64_t size);

/// Throws unless all that the copy engine and other blocks do to the shared memory of `block`
/// happens before its last thread has exited.
void check_left_alone(const ThreadBlock& block);

}  // namespace tw::sim
