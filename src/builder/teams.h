#pragma once

#include "ir/stmt.h"

namespace tw {

/// Makes teams of the threads that conditions on their numbers pick, wherever those have work to
/// share or barriers to meet at.
Stmt form_teams(const Kernel& kernel);

}  // namespace tw
