#pragma once

#include <functional>

#include "analysis/evaluator.h"

namespace tw {

/// A place in a kernel where elements of a buffer are used, and all that leads there.
struct Site {
  struct Loop {
    Var var;
    Expr extent;
  };

  Buffer buffer;
  std::vector<Expr> indices;
  SourceLoc loc;
  enum class Use : uint8_t { Read, Write, Update, Unknown } use;
  Expr value{};  ///< What is written; for a sum, one of its terms.

  /// Outermost first: the grid, the threads, the program's loops, and the axes of a tile operation.
  std::vector<Loop> loops{};
  std::vector<Expr> guards{};
  Var thread{};
  ThreadRange threads{};  ///< The role.
  bool certain = true;    ///< No jump or `while` has a say in whether it is reached.
  const Parallel* parallel = nullptr;
};

/// In the order of execution.
std::vector<Site> sites_of(const Kernel& kernel);

/// Whether `test` holds for a part of an expression, or of what a name in it stands for.
bool depends_on(const Expr& e, const Evaluator& names,
                const std::function<bool(const Expr&)>& test);

/// Sets a site's loop variables to each of a sample of their values, and calls `f` wherever its
/// guards hold, until that returns true. A loop takes its first and last values up to `counts` of
/// them; with a count of 1, or an extent that is not known, only the first.
bool search(const Site& site, const std::vector<int64_t>& counts, Evaluator& evaluator,
            const std::function<bool()>& f);

/// Halves the largest counts until their product is within a budget.
void ration(std::vector<int64_t>& counts, int64_t budget);

/// As in "tile[3, 64]", for the evaluator's current values.
std::string element_name(const Site& site, Evaluator& evaluator);

}  // namespace tw
