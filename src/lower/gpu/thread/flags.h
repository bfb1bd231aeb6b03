#pragma once

#include "analysis/facts.h"

namespace tw {

/// Where a named condition is made from others, names each of its tests that can do no harm. The
/// whole is then worked out without branches, which would multiply at every use of those names.
Stmt name_flags(const Stmt& body, const Facts& facts);

}  // namespace tw
