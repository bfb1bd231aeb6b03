#pragma once

#include "ir/function.h"

namespace tw {

/// Whether an access has an index for each axis, or one offset as at thread level.
enum class Indexing : uint8_t { ByAxis, Flat };

/// Throws InternalError unless a tree is well formed: types and ranks agree, and each variable and
/// tile is defined once, and used only within its scope. What the tree does not define at all is
/// taken to come from outside.
void verify(const Stmt& root, Indexing indexing = Indexing::ByAxis);

/// Also demands that the function defines all it uses, and that launches hold thread-level code.
void verify(const Function& function);

}  // namespace tw
