#pragma once

#include "runtime/disk_cache.h"
#include "target/target.h"

namespace tw::comm {

/// The parts of one installation.
struct Nvshmem {
  std::string host_library, device_library, headers;
};

/// It is looked for in NVSHMEM_HOME, NVIDIA's Python package, LD_LIBRARY_PATH and the usual places.
/// Throws std::runtime_error, with the remedy, if there is none.
Nvshmem find_nvshmem(const Settings& settings);

/// As compile_cuda, for a source that calls the library's functions of emit/communication.h. Only
/// those functions include NVSHMEM's headers, which take seconds, and they are cached by
/// themselves.
Artifact compile_with_nvshmem(const std::string& name, const std::string& source,
                              const GpuTarget& target, std::vector<std::string> flags);

}  // namespace tw::comm
