#pragma once

#include <string>

#include "support/settings.h"

namespace tw::comm {

/// The parts of one installation.
struct Nvshmem {
  std::string host_library, device_library, headers;
};

/// It is looked for in NVSHMEM_HOME, NVIDIA's Python package, LD_LIBRARY_PATH and the usual places.
/// Throws std::runtime_error, with the remedy, if there is none.
Nvshmem find_nvshmem(const Settings& settings);

}  // namespace tw::comm
