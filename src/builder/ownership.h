#pragma once

#include <map>

#include "ir/stmt.h"

namespace tw {

/// The user's wish for which thread holds which element, or runs which iteration.
struct Ownership {
  std::vector<int64_t> shape;
  int64_t replicas = 1;
  std::vector<Var> indices;  ///< One for each axis, and one for the replica.
  Expr thread;
  SourceLoc loc;
};

/// Fixes the layouts of the fragments and Parallel loops that the user has wishes for, if the
/// kernel could tell; otherwise the compiler is left to choose. A loop goes by its first variable.
Stmt honour_layouts(const Kernel& kernel, const std::map<Buffer, Ownership>& fragments,
                    const std::map<Var, Ownership>& loops);

}  // namespace tw
