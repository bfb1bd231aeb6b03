#pragma once

#include <map>
#include <optional>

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

/// The wish as the layout of a tile of `shape`, which may differ from its own by axes of length 1.
/// Nothing if no layout says the same.
std::optional<FragmentLayout> layout_for(const Ownership& wish, const std::vector<int64_t>& shape,
                                         int threads);

/// Notes the wishes on the fragments and Parallel loops, and makes them their layouts if the kernel
/// could tell which thread has what. A loop goes by its first variable.
Stmt honour_layouts(const Kernel& kernel, const std::map<Buffer, Ownership>& fragments,
                    const std::map<Var, Ownership>& loops);

}  // namespace tw
