#pragma once

#include <string>
#include <string_view>

namespace tw {

/// An identifier like `name`, which may be any text. It is no keyword, macro or built-in name of C
/// or CUDA C++, and none that the printers use.
std::string identifier_like(std::string_view name);

/// Any text as a C string literal.
std::string string_literal(std::string_view text);

}  // namespace tw
