#pragma once

#include <vector>

#include "ir/stmt.h"

namespace tw {

/// A thread's own variable or array that is read outside Parallel loops, where it may hold what the
/// iterations of one left in it.
struct Leftover {
  Buffer local;
  SourceLoc written_at, read_at;
};

std::vector<Leftover> find_leftovers(const Stmt& body);

}  // namespace tw
