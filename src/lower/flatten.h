#pragma once

#include "analysis/facts.h"

namespace tw {

/// Makes the bounds of global tensors explicit: a load outside gives zero, a store outside is
/// dropped. A vector access must be a statement of its own, with a tensor on one side only.
Stmt guard_tensors(const Stmt& body, Facts& facts);

/// Replaces the indices of every access by one offset, and tiles by one-dimensional buffers.
Stmt flatten(const Stmt& body);

}  // namespace tw
