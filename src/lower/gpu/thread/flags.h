#pragma once

#include "analysis/facts.h"

namespace tw {

/// Where a named condition, a mask or that of a cp.async has many parts, names each of its tests
/// that can do no harm. The whole is then worked out without branches.
Stmt name_flags(const Stmt& body, const Facts& facts);

}  // namespace tw
