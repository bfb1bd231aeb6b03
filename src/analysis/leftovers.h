#pragma once

#include <vector>

#include "ir/stmt.h"

namespace tw {

/// A thread's own variable or array that is read where it may hold what the iterations of a
/// Parallel loop left in it.
struct Leftover {
  Buffer local;
  SourceLoc written_at, read_at;
  /// Whether it goes into other iterations or an atomic operation, as partial results do.
  bool is_passed_on;
};

std::vector<Leftover> find_leftovers(const Stmt& body);

}  // namespace tw
