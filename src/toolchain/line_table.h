#pragma once

#include <span>
#include <string>

#include "support/error.h"

namespace tw {

/// The cubin with its line table, which is in lines of the emitted source, put into the user's.
/// `origins` has the user's line for each emitted one. The code is untouched.
///
/// Doing this after the disk cache lets one entry serve a kernel wherever it is written. A cubin
/// that has no table, or one of a form that is not understood, is returned as it is.
std::string with_user_lines(const std::string& cubin, std::span<const SourceLoc> origins);

}  // namespace tw
