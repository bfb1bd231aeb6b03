#pragma once

#include "analysis/facts.h"
#include "check/sites.h"
#include "check/verdict.h"

namespace tw {

/// Whether indices stay within their tiles. Ranges prove it; a refutation is a set of values of the
/// loop variables, found within `budget` tries, at which a site is certain to be reached.
void check_bounds(const Site& site, Facts& facts, Evaluator& evaluator, int64_t budget,
                  Verdict& verdict);

}  // namespace tw
