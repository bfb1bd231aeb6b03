#pragma once

#include <optional>
#include <string>
#include <vector>

#include "support/settings.h"

namespace tw {

/// Names the folders that hold Python's packages.
void set_package_folders(std::vector<std::string> folders);
std::vector<std::string> package_folders();

/// The path of a library of CUDA 12 or 13, such as "libnvrtc". It is looked for in NVIDIA's Python
/// packages, the toolkits that the settings name, that of nvcc, the usual one, and LD_LIBRARY_PATH.
std::optional<std::string> find_cuda_library(std::string_view name, const Settings& settings);

/// The folders, in the same order, that hold CUDA's headers.
std::vector<std::string> cuda_header_folders(const Settings& settings);

}  // namespace tw
