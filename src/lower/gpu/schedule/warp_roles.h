#pragma once

#include "lower/gpu/schedule/pipes.h"

namespace tw {

/// What one group of threads runs: `start` once, `body` for each tile, and `end` once.
struct Role {
  Stmt start, body, end;
};

/// A kernel divided between the user's threads and a producer that loads their tiles.
struct Roles {
  Stmt setup;  ///< For all threads, before they part: the pipes and their barriers.
  Role producer, consumer;
  std::set<Buffer> lasting;  ///< Shared buffers whose memory nothing else may use.
};

/// Warp specialization. The producer gets the slice of the program that the pipes' copies need. The
/// consumer gets all else: it waits for a slot before the slot's first use, and frees it after the
/// last. Each counts slots as its own program goes, so conditions, nested loops and any trip count
/// need no care. A loop that only multiplies lets each GEMM run on into the next iteration.
Roles split_roles(const Stmt& body, const Pipes& pipes, GpuContext& context);

}  // namespace tw
