#pragma once

#include "lower/gpu/schedule/async_copies.h"
#include "lower/gpu/schedule/warp_roles.h"
#include "lower/place.h"

namespace tw {

/// A kernel with its copies scheduled and its shared memory placed.
struct Pipeline {
  Pipes pipes;
  Roles roles;
  Placement placement;
  AsyncCopies async_copies{};
  Buffer mailbox{};                ///< For the dynamic tile scheduler.
  int64_t fragment_registers = 0;  ///< Of each consumer thread, if all were needed at once.
  int blocks_per_sm = 0;           ///< As in Launch.
};

/// Schedules the copies as far ahead as the loops ask, if that fits in shared memory. If not, gives
/// up persistence, so that later tiles can use the pipes' memory; then stages, one by one; and then
/// keeps the tiles that the compiler itself added in global scratch memory. Throws CompileError if
/// the user's own tiles are too large even so. Loops with For::kAnyStages get what pays.
Pipeline plan_pipeline(const Stmt& body, GpuContext& context);

}  // namespace tw
