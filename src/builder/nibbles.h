#pragma once

#include "ir/stmt.h"

namespace tw {

/// Keeps every int4 in an int8, which wraps as the narrower type would. Tensors have been unpacked.
Stmt widen_nibbles(const Stmt& body);

}  // namespace tw
