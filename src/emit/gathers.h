#pragma once

#include "ir/stmt.h"

namespace tw {

/// GCC 12 vectorises a load or store at a computed place as a gather or scatter. If it finds that
/// the varying part of the index is a truth value, it takes that from a mask, where true is -1.
/// This joins each such part with `zero`, an int32 whose value it cannot see.
Stmt hide_truth_values(const Stmt& body, const Var& zero);

}  // namespace tw
