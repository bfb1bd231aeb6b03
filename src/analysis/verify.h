#pragma once

#include "ir/function.h"

namespace tw {

/// Throws InternalError unless a tree is well formed: types and ranks agree, and each variable and
/// tile is defined once, and used only within its scope. What the tree does not define at all is
/// taken to come from outside.
void verify(const Stmt& root);

/// Also demands that the function defines all it uses, and that launches hold thread-level code.
void verify(const Function& function);

}  // namespace tw
