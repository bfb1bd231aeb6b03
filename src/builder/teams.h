#pragma once

#include "ir/stmt.h"

namespace tw {

/// Makes teams of the threads that conditions on their numbers pick, wherever those have work to
/// share or barriers to meet at. Teams that are apart get a fragment each where they name the same
/// one, and a fragment that every thread fills with values of its own becomes a local array.
Stmt form_teams(const Kernel& kernel);

}  // namespace tw
