#pragma once

#include "analysis/facts.h"

namespace tw {

/// An unrolled loop under one test gets a branch for each run of iterations that agree on it, and
/// not a predicate for each iteration. If a bound is a multiple of 8, then `8 i + e < bound` is the
/// same for all `e` from 0 to 7.
Stmt share_tests(const Stmt& body, Facts& facts);

}  // namespace tw
