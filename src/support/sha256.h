#pragma once

#include <string>
#include <string_view>

namespace tw {

/// The SHA-256 digest of `data`, as 64 hexadecimal digits.
std::string sha256(std::string_view data);

}  // namespace tw
