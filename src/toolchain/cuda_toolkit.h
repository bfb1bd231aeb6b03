#pragma once

#include <optional>
#include <string>
#include <vector>

#include "support/settings.h"

namespace tw {

inline constexpr int kNewestCuda = 13;

struct CudaLibrary {
  std::string path;
  int major;
};

/// A library of CUDA 12 or 13, such as "libnvrtc". It is looked for in NVIDIA's Python packages,
/// the toolkits that the settings name, that of nvcc, the usual one, and LD_LIBRARY_PATH. One that
/// is newer than `newest` or than the driver is taken only if there is no other.
std::optional<CudaLibrary> find_cuda_library(std::string_view name, const Settings& settings,
                                             int newest = kNewestCuda);

/// Throws std::runtime_error, with the remedy, if the driver cannot run what NVRTC makes.
void require_tools_for_driver();

/// The folders, in the same order, that hold headers for that generation of CUDA.
std::vector<std::string> cuda_header_folders(const Settings& settings, int major);

}  // namespace tw
