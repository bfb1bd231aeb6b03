#include "toolchain/device_linker.h"

#include <cstdint>
#include <filesystem>
#include <map>
#include <stdexcept>

#include "runtime/shared_library.h"
#include "support/text.h"
#include "toolchain/cuda_toolkit.h"

namespace tw {
namespace {

/// nvJitLink's numbers for its kinds of input.
const std::map<std::filesystem::path, int> kInputs{{".cubin", 1}, {".ptx", 2}, {".fatbin", 4}};
constexpr int kArchive = 6;

/// One run of nvJitLink.
class Link {
 public:
  Link(const CudaLibrary& library, const std::string& arch)
      : library_(SharedLibrary::for_good(library.path)), major_(library.major) {
    const std::string flag = "-arch=" + arch;
    const char* flags = flag.c_str();
    if (status_of("Create", &handle_, uint32_t{1}, &flags) != 0) {
      throw std::runtime_error(cat(library.path, " cannot link for ", arch));
    }
  }
  Link(const Link&) = delete;
  Link& operator=(const Link&) = delete;
  ~Link() { status_of("Destroy", &handle_); }

  template <class... Arguments>
  void call(const std::string& name, Arguments... arguments) const {
    if (status_of(name, handle_, arguments...) == 0) return;
    throw std::runtime_error(
        cat("the kernel could not be linked with TILEWRIGHT_LIBS or NVSHMEM:\n",
            fetch("GetErrorLog").c_str()));
  }

  std::string fetch(const std::string& getter) const {
    size_t size = 0;
    status_of(getter + "Size", handle_, &size);
    std::string result(size, '\0');
    status_of(getter, handle_, result.data());
    return result;
  }

 private:
  template <class... Arguments>
  int status_of(const std::string& name, Arguments... arguments) const {
    // Every release has these names. The plain ones begin in 12.3.
    return library_.find<int(Arguments...)>(cat("__nvJitLink", name, '_', major_, "_0"))(
        arguments...);
  }

  const SharedLibrary& library_;
  int major_;
  void* handle_ = nullptr;
};

}  // namespace

bool is_device_library(const std::string& path) {
  return kInputs.contains(std::filesystem::path(path).extension());
}

std::vector<std::string> device_libraries() {
  std::vector<std::string> libraries = Settings::read().libraries;
  std::erase_if(libraries, [](const std::string& path) { return !is_device_library(path); });
  return libraries;
}

std::string link_cubins(const std::vector<std::string>& cubins,
                        const std::vector<std::string>& libraries, const std::string& arch,
                        const Settings& settings) {
  const auto found = find_cuda_library("libnvJitLink", settings);
  if (!found) {
    throw std::runtime_error(
        "linking with TILEWRIGHT_LIBS or NVSHMEM needs nvJitLink, which was not found; run "
        "`pip install nvidia-nvjitlink`, or set CUDA_HOME to a CUDA toolkit");
  }
  const Link link(*found, arch);
  for (const std::string& cubin : cubins)
    link.call("AddData", kInputs.at(".cubin"), cubin.data(), cubin.size(), "kernel");
  for (const std::filesystem::path library : libraries) {
    link.call("AddFile", is_device_library(library) ? kInputs.at(library.extension()) : kArchive,
              library.c_str());
  }
  link.call("Complete");
  return link.fetch("GetLinkedCubin");
}

}  // namespace tw
