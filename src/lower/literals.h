#pragma once

#include "ir/stmt.h"

namespace tw {

/// A float literal has no type of its own, nor has what is computed from literals and integers
/// alone. Where that becomes a float64, this computes it in float64 from the start.
Stmt widen_literals(const Stmt& body);

}  // namespace tw
