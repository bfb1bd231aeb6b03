#pragma once

#include "analysis/facts.h"
#include "check/sites.h"
#include "check/verdict.h"

namespace tw {

/// The iterations of a Parallel loop or the blocks of a grid: things that run in no order.
struct Rivals {
  std::vector<Var> vars;
  bool are_blocks;
  /// For each tile, those of the blocks' variables that its contents depend on.
  std::map<Buffer, std::set<Var>> shaped_by{};
  /// If given, a race counts only if no caller could well avoid it. These, the sizes of tensors,
  /// are then taken to be alike; nothing is supposed of other values, nor of more than two blocks
  /// along an axis whose length is open.
  std::optional<std::vector<Var>> sizes{};
};

/// The blocks of a kernel, whose sites those are.
Rivals blocks_of(const Kernel& kernel, const std::vector<Site>& sites, const Evaluator& names);

/// Whether two rivals can use one element of a buffer, one of them changing it; `sites` are all its
/// uses by them. Indices in which the rivals' variables stand like digits prove that none can. A
/// refutation is two rivals and an element, found within `budget` tries for each site. Those that
/// may store the same value, or that both update atomically, are not held against each other.
void check_races(const std::vector<Site>& sites, const Rivals& rivals, Facts& facts,
                 Evaluator& evaluator, int64_t budget, Verdict& verdict);

}  // namespace tw
