#pragma once

#include "analysis/facts.h"
#include "check/sites.h"
#include "check/verdict.h"

namespace tw {

/// The iterations of a Parallel loop or the blocks of a grid: things that run in no order.
struct Rivals {
  std::vector<Var> vars;
  bool are_blocks;
};

/// Whether two rivals can use one element of a buffer, one of them changing it; `sites` are all its
/// uses by them. Indices in which the rivals' variables stand like digits prove that none can. A
/// refutation is two rivals and an element, found within `budget` tries for each site. Those that
/// store the same value, or that both update atomically, do not race.
void check_races(const std::vector<Site>& sites, const Rivals& rivals, Facts& facts,
                 Evaluator& evaluator, int64_t budget, Verdict& verdict);

}  // namespace tw
