#pragma once

#include "ir/stmt.h"

namespace tw {

/// The assembler takes `0 <= abs(x)`, `-1 < x * x` and their like to be true, though `x` may be NaN
/// (ptxas 13.0, float32 only). So comparisons that it could fold get a test for NaN of their own.
Stmt spell_out_nan_tests(const Stmt& body);

}  // namespace tw
