#pragma once

#include "ir/stmt.h"

namespace tw {

/// Makes subscripts such as `-i - 1` count from the end, as a negative constant does. One that
/// merely happens to be negative, such as `i - 8`, stays outside its axis.
Stmt count_from_ends(const Kernel& kernel);

}  // namespace tw
