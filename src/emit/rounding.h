#pragma once

#include <string>

#include "ir/expr.h"

namespace tw {

/// The body of a C function that computes `op` from `a`, `b` and `c`. They and the result are of
/// the C type `real`; for a narrow float that is float32, and the result narrows as the exact one
/// would. Any rounding but to nearest needs <fenv.h>.
std::string portable_rounding(const Rounded& op, const std::string& real);

/// CUDA's own function for an operation on float32 or float64.
std::string cuda_rounding(const Rounded& op);

}  // namespace tw
