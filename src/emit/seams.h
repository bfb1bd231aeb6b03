#pragma once

#include <set>

#include "ir/stmt.h"

namespace tw {

/// The statements after which a very long run of straight code should be cut by a branch that does
/// nothing. NVRTC's time grows faster than the square of such a run's length.
std::set<const void*> find_seams(const Stmt& body);

}  // namespace tw
