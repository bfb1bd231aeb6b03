#pragma once

#include <functional>

#include "ir/stmt.h"

namespace tw {

/// What `body` makes of a point, for each point of a box: as a Parallel, or else as serial loops.
Stmt loop_over(const std::vector<int64_t>& shape, bool collective, const SourceLoc& loc,
               const std::function<Stmt(const std::vector<Expr>&)>& body);

/// A Copy or a Fill as a loop of stores.
Stmt element_by_element(const Stmt& s);

}  // namespace tw
