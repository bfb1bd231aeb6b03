#pragma once

#include <string>
#include <string_view>

#include "layout/layout.h"
#include "layout/swizzle.h"

/// CuTe's notation. Parsing also takes spaces, and the `_` with which CuTe marks a static integer.
///
///     integer tree      (2,(3,4))
///     coordinate        (1,(_,2))
///     layout            (2,(3,4)):(12,(4,1)), or a shape alone for its default strides
///     tiler             a layout, or <2:1,<3,_>>
///     swizzle           Sw<3,4,3>
///     swizzled layout   Sw<3,3,3> o 0 o (8,64):(64,1)
namespace tw::algebra {

IntTree parse_int_tree(std::string_view text);
Coordinate parse_coordinate(std::string_view text);
Layout parse_layout(std::string_view text);
Tiler parse_tiler(std::string_view text);
Swizzle parse_swizzle(std::string_view text);
SwizzledLayout parse_swizzled_layout(std::string_view text);

std::string to_string(const IntTree& tree);
std::string to_string(const Coordinate& coordinate);
std::string to_string(const Mode& mode);
std::string to_string(const Layout& layout);
std::string to_string(const Tiler& tiler);
std::string to_string(const SwizzledLayout& swizzled);

}  // namespace tw::algebra
