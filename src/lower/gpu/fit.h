#pragma once

#include "lower/gpu/roles.h"
#include "lower/place.h"

namespace tw {

/// A kernel with its copies scheduled and its shared memory placed.
struct Pipeline {
  Streams streams;
  Roles roles;
  Placement placement;
  Buffer mailbox{};                ///< If tiles are dealt on demand.
  int64_t fragment_registers = 0;  ///< Of each consumer thread, if all were needed at once.
  int blocks_per_sm = 0;           ///< As in Launch.
};

/// Schedules the copies as far ahead as the loops ask, if that fits in shared memory. If not, gives
/// up persistence, so that later tiles can use the rings' memory; then stages, one by one; and then
/// keeps the tiles that the compiler itself added in global scratch memory. Throws CompileError if
/// the user's own tiles are too large even so. Loops with For::kAnyStages get what pays.
Pipeline fit_pipeline(const Stmt& body, GpuContext& context);

}  // namespace tw
