#pragma once

#include "analysis/facts.h"

namespace tw {

/// Tests each index of a tile that depends on data or on a call's sizes, unless it is known to be
/// in range. One that is not is reported, and 0 takes its place. The other indices are the same in
/// every call, and were searched before compiling.
Stmt guard_tiles(const Stmt& body, const Facts& facts);

/// A `Parallel` that walks along a tile cannot rightly be longer than that. This tests its
/// run-time extent once, before it, so that later passes know a bound.
Stmt fit_loops_to_tiles(const Stmt& body, Facts& facts);

}  // namespace tw
