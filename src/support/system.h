#pragma once

#include <string>
#include <vector>

/// What differs between Linux and macOS.
namespace tw {

#ifdef __APPLE__
inline constexpr bool kIsMacOs = true;
#else
inline constexpr bool kIsMacOs = false;
#endif

/// The descriptor of a new file that is on no disk. Else it is negative, and `errno` says why.
int open_in_memory();

/// Each is "NAME=value".
std::vector<std::string> environment_variables();

/// The same where they lie, with a null after the last.
const char* const* environment_entries();

}  // namespace tw
