#pragma once

/// What CUDA source that was written for TileLang takes for granted.

#include <string>
#include <utility>
#include <vector>

#include "ir/type.h"

namespace tw {

/// CUDA's own name for a narrow float; empty for other types.
std::string foreign_type(DType dtype);

/// The pieces that must come before a source, each with a name. Headers are slow to compile, so it
/// gets only those that its words point to.
std::vector<std::pair<std::string, std::string>> foreign_prerequisites(const std::string& source);

}  // namespace tw
