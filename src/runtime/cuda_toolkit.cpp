#include "runtime/cuda_toolkit.h"

#include <algorithm>
#include <filesystem>
#include <mutex>

#include "runtime/files.h"
#include "support/text.h"

namespace tw {
namespace {

namespace fs = std::filesystem;

std::mutex mutex;
std::vector<std::string> packages;

std::vector<fs::path> search_path(const Settings& settings) {
  std::vector<fs::path> folders;
  for (const char* package : {"cu13", "cuda_nvrtc", "cuda_runtime", "nvjitlink"}) {
    for (const fs::path root : package_folders())
      folders.push_back(root / "nvidia" / package / "lib");
  }
  std::vector<fs::path> toolkits(settings.cuda_toolkits.begin(), settings.cuda_toolkits.end());
  if (const auto nvcc = find_program("nvcc", settings.program_folders)) {
    toolkits.push_back(fs::canonical(*nvcc).parent_path().parent_path());
  }
  toolkits.emplace_back("/usr/local/cuda");
  for (const fs::path& root : toolkits) {
    // Debian's toolkit is /usr itself.
    for (const char* part : {"lib64", "lib", "lib/x86_64-linux-gnu", "lib/aarch64-linux-gnu"}) {
      folders.push_back(root / part);
    }
  }
  folders.insert(folders.end(), settings.library_folders.begin(), settings.library_folders.end());
  return folders;
}

}  // namespace

void set_package_folders(std::vector<std::string> folders) {
  const std::lock_guard lock(mutex);
  packages = std::move(folders);
}

std::vector<std::string> package_folders() {
  const std::lock_guard lock(mutex);
  return packages;
}

std::optional<std::string> find_cuda_library(std::string_view name, const Settings& settings) {
  for (const fs::path& folder : search_path(settings)) {
    for (const int version : {13, 12}) {
      const fs::path path = folder / cat(name, ".so.", version);
      if (std::error_code ignored; fs::exists(path, ignored)) return path;
    }
  }
  return std::nullopt;
}

std::vector<std::string> cuda_header_folders(const Settings& settings) {
  std::vector<std::string> found;
  for (const fs::path& libraries : search_path(settings)) {
    const fs::path headers = libraries.parent_path() / "include";
    if (std::error_code ignored; !fs::exists(headers / "cuda_fp16.h", ignored) ||
                                 std::ranges::count(found, headers.string()) > 0)
      continue;
    found.insert(found.end(), {headers, headers / "cccl"});
  }
  return found;
}

}  // namespace tw
