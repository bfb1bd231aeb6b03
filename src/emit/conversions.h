#pragma once

#include <string>

#include "ir/type.h"

namespace tw {

/// The body of a C function that converts `x` between float32 and a narrow float, with integer
/// arithmetic. It has no branches, so that loops over it become vector code on any processor.
std::string portable_conversion(DType from, DType to);

}  // namespace tw
