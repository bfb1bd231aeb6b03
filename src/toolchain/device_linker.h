#pragma once

#include <string>
#include <vector>

#include "support/settings.h"

namespace tw {

/// Whether a library's name says that it is code for a GPU. All others are for the CPU.
bool is_device_library(const std::string& path);

/// Those of the settings' libraries.
std::vector<std::string> device_libraries();

/// Relocatable cubins made whole with such libraries or with archives, by nvJitLink. Throws
/// std::runtime_error.
std::string link_cubins(const std::vector<std::string>& cubins,
                        const std::vector<std::string>& libraries, const std::string& arch,
                        const Settings& settings);

}  // namespace tw
