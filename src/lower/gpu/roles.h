#pragma once

#include "lower/gpu/streams.h"

namespace tw {

/// What one group of threads runs: `start` once, `body` for each tile, and `end` once.
struct Role {
  Stmt start, body, end;
};

/// A kernel divided between the user's threads and one added thread that drives the copy engine.
struct Roles {
  Stmt setup;  ///< For all threads, before they part: the rings and their barriers.
  Role producer, consumer;
  std::set<Buffer> lasting;  ///< Shared buffers whose memory nothing else may use.
};

/// The producer gets the streams' copies, with the loops, conditions and names that they need. The
/// consumer gets all else: it waits for a slot before the slot's first use, and frees it after the
/// last. Each counts slots as its own program goes, so conditions, nested loops and any trip count
/// need no care. A loop that only multiplies lets each product run on into the next iteration.
Roles split_roles(const Stmt& body, const Streams& streams, GpuContext& context);

}  // namespace tw
