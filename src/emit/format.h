#pragma once

// fmt is compiled in, so that nothing needs it at run time or to link the C++ package.
#define FMT_HEADER_ONLY
#include <fmt/format.h>

namespace tw {

/// Names a field of a long format: `"type"_a = "f32"`.
using namespace fmt::literals;

}  // namespace tw
