#include "toolchain/cuda_toolkit.h"

#include <algorithm>
#include <filesystem>
#include <stdexcept>

#include "runtime/files.h"
#include "runtime/shared_library.h"
#include "support/text.h"

namespace tw {
namespace {

namespace fs = std::filesystem;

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

/// The newest generation of CUDA whose code the driver runs; any if there is none. Asking does not
/// start the driver, so the process may still fork.
int newest_for_driver() {
  static const int newest = [] {
    int version = 0;
    try {
      SharedLibrary::for_good("libcuda.so.1").find<int(int*)>("cuDriverGetVersion")(&version);
    } catch (const std::runtime_error&) {
      // There is no driver.
    }
    return version != 0 ? version / 1000 : kNewestCuda;
  }();
  return newest;
}

}  // namespace

std::optional<CudaLibrary> find_cuda_library(std::string_view name, const Settings& settings,
                                             int newest) {
  std::optional<CudaLibrary> too_new;
  for (const fs::path& folder : search_path(settings)) {
    for (const int major : {kNewestCuda, 12}) {
      const fs::path path = folder / cat(name, ".so.", major);
      if (std::error_code ignored; !fs::exists(path, ignored)) continue;
      if (major <= std::min(newest, newest_for_driver())) return CudaLibrary{path, major};
      if (!too_new) too_new = {path, major};
    }
  }
  return too_new;
}

void require_tools_for_driver() {
  const auto nvrtc = find_cuda_library("libnvrtc", Settings::read());
  if (!nvrtc || nvrtc->major <= newest_for_driver()) return;
  throw std::runtime_error(cat("the driver is for CUDA ", newest_for_driver(),
                               ", and cannot run the code of NVRTC ", nvrtc->major, ", at ",
                               nvrtc->path,
                               "; run `pip install nvidia-cuda-nvrtc-cu12`, or update the driver"));
}

std::vector<std::string> cuda_header_folders(const Settings& settings, int major) {
  std::vector<std::string> found;
  for (const fs::path& libraries : search_path(settings)) {
    const fs::path headers = libraries.parent_path() / "include";
    if (major < 13 && libraries.parent_path().filename() == "cu13") continue;
    if (std::error_code ignored; !fs::exists(headers / "cuda_fp16.h", ignored) ||
                                 std::ranges::count(found, headers.string()) > 0)
      continue;
    found.insert(found.end(), {headers, headers / "cccl"});
  }
  return found;
}

}  // namespace tw
