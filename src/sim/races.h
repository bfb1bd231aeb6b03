#pragma once

#include "sim/place.h"
#include "sim/warp_step.h"

/// Finds accesses that conflict and are not ordered by happens-before.
namespace tw::sim {

/// The access that the lanes of `step` make now. An asynchronous one says `when` it will end.
Access access_by(const WarpStep& step, Touch touch);
Access access_by(const WarpStep& step, Touch touch, size_t when);

/// Records an access to `size` bytes within one cell, or throws if it races with an earlier one.
/// For a uniform write, `is_there` says that the bytes hold its value already.
void track(const WarpStep& step, const Access& access, const Place& place, int64_t size,
           bool is_there = false);

/// Throws unless all that TMA and other blocks do to the shared memory of `block`
/// happens before its last thread has exited.
void check_left_alone(const ThreadBlock& block);

}  // namespace tw::sim
