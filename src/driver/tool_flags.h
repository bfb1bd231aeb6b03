#pragma once

#include "lower/lower.h"

namespace tw {

/// What the options ask of the C compiler, and of NVRTC.
std::vector<std::string> c_flags(const Options& options);
std::vector<std::string> hip_flags(const Options& options);
std::vector<std::string> cuda_flags(const Function& function, const Options& options);

}  // namespace tw
