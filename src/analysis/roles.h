#pragma once

#include <functional>
#include <map>
#include <set>

#include "analysis/effects.h"

namespace tw {

/// Calls `f` on every statement of a kernel's body, parents first, with the threads that share tile
/// operations there.
void for_each_with_role(const Stmt& body, ThreadRange block,
                        const std::function<void(const Stmt&, ThreadRange)>& f);

/// What each role, and the block as a whole, does itself rather than through a role within it.
std::map<ThreadRange, Effects> effects_by_role(const Stmt& body, ThreadRange block);

/// Whether parts of a block wait for each other by barriers that the program manages itself. They
/// then run side by side, and not in the order of the text.
bool has_own_barriers(const Stmt& body);

/// Whether the program has any such barrier, or starts work that it awaits itself. The compiler
/// then adds no threads to it, and moves none of its copies.
bool is_scheduled_by_hand(const Stmt& body);

}  // namespace tw
