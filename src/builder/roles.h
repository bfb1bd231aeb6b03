#pragma once

#include "ir/stmt.h"

namespace tw {

/// Makes roles of the threads that conditions on their numbers pick, wherever those have work to
/// share or barriers to meet at.
Stmt form_roles(const Kernel& kernel);

}  // namespace tw
