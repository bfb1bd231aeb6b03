#pragma once

#include <string>
#include <vector>

#include "runtime/disk_cache.h"
#include "target/target.h"

/// From emitted source to machine code, through the disk cache. A hit neither loads nor runs the
/// tool. A tool that cannot be found is a std::runtime_error that says how to get it.
namespace tw {

/// A shared object, from the system's C compiler.
Artifact compile_c(const std::string& source, const CpuTarget& target);

/// A cubin, from NVRTC.
Artifact compile_cuda(const std::string& source, const GpuTarget& target, bool fast_math);

/// Names the folders that hold Python's packages, where NVRTC is looked for first.
void set_package_folders(std::vector<std::string> folders);

}  // namespace tw
