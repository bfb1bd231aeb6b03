#include "runtime/comm/nvshmem.h"

#include <filesystem>

#include "runtime/shared_library.h"
#include "support/text.h"

namespace tw::comm {

namespace fs = std::filesystem;

Nvshmem find_nvshmem(const Settings& settings) {
  std::vector<std::pair<fs::path, fs::path>> places;
  const auto add = [&](const fs::path& root) {
    places.emplace_back(root / "lib", root / "include");
  };
  if (!settings.nvshmem_home.empty()) add(settings.nvshmem_home);
  if (places.empty()) {
    for (const fs::path root : package_folders()) add(root / "nvidia/nvshmem");
    for (const fs::path folder : settings.library_folders)
      places.emplace_back(folder, folder / "../include");
    add("/usr/local/nvshmem");
    for (const char* cuda : {"13", "12"})
      places.emplace_back(cat("/usr/lib/x86_64-linux-gnu/nvshmem/", cuda),
                          cat("/usr/include/nvshmem_", cuda));
  }
  for (const auto& [libraries, headers] : places) {
    const fs::path host = libraries / "libnvshmem_host.so.3";
    if (std::error_code ignored; fs::exists(host, ignored))
      return {host, libraries / "libnvshmem_device.a", headers};
  }
  throw std::runtime_error(
      cat("ranks on GPUs need NVSHMEM 3, which was not found",
          settings.nvshmem_home.empty() ? "" : " in NVSHMEM_HOME",
          "; run `pip install nvidia-nvshmem-cu13`, or set NVSHMEM_HOME to an installation"));
}

}  // namespace tw::comm
