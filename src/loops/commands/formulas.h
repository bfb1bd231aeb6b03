#pragma once

#include <string>

#include "loops/sets/set.h"

namespace tw::loops {

/// The parts of a text between separators, without the spaces around them.
std::vector<std::string> parts_of(std::string_view text, std::string_view separator);

/// Reads an affine formula of names, integers, + - * // % and brackets, as Python would.
Expr parse_formula(std::string_view text, const std::map<std::string, Expr>& names, DType type);

}  // namespace tw::loops
