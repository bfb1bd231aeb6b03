#include <algorithm>
#include <filesystem>
#include <functional>

#include "runtime/cuda_toolkit.h"
#include "runtime/device_linker.h"
#include "runtime/files.h"
#include "runtime/shared_library.h"
#include "runtime/toolchain.h"
#include "support/error.h"
#include "support/log.h"
#include "support/settings.h"

namespace tw {
namespace {

namespace fs = std::filesystem;

CudaLibrary find_nvrtc(const Settings& settings, int newest = kNewestCuda) {
  if (auto found = find_cuda_library("libnvrtc", settings, newest)) return *found;
  throw std::runtime_error(
      "the CUDA target needs NVRTC, which was not found; run `pip install 'tilewright[cuda]'`, or "
      "set CUDA_HOME to a CUDA toolkit");
}

class Nvrtc {
 public:
  explicit Nvrtc(const fs::path& path) : library_(SharedLibrary::for_good(path)) {
    call("nvrtcVersion", &major_, &minor_);
    // NVRTC opens this by name alone, and would not look beside itself.
    const fs::path builtins =
        path.parent_path() / cat("libnvrtc-builtins.so.", major_, '.', minor_);
    if (fs::exists(builtins)) SharedLibrary::for_good(builtins);
  }

  std::pair<int, int> version() const { return {major_, minor_}; }

  Artifact compile(const std::string& source, const std::vector<std::string>& flags) const {
    std::vector<const char*> words;
    words.reserve(flags.size() + 1);
    for (const std::string& flag : flags) words.push_back(flag.c_str());
    // Its own cache would start the driver, only to repeat ours.
    if (version() >= std::pair(12, 9)) words.push_back("--no-cache");
    if (version() >= std::pair(12, 4) && source.find("#include") == std::string::npos)
      words.push_back("--minimal");
    log(Level::Debug, "running NVRTC ", major_, '.', minor_, " with ", join(words, " "));

    void* program = nullptr;
    call("nvrtcCreateProgram", &program, source.c_str(), "kernel.cu", 0, nullptr, nullptr);
    const std::unique_ptr<void*, int (*)(void**)> owner(
        &program, library_.find<int(void**)>("nvrtcDestroyProgram"));
    const int status =
        status_of("nvrtcCompileProgram", program, static_cast<int>(words.size()), words.data());
    std::string output = fetch("nvrtcGetProgramLog", program);
    std::erase(output, '\0');
    if (status != 0) {
      throw std::runtime_error(cat("NVRTC could not compile the kernel (", describe(status), "):\n",
                                   output, kBlameForTools));
    }
    // A virtual architecture has no cubin.
    const std::string cubin = fetch("nvrtcGetCUBIN", program);
    return {cubin.empty() ? fetch("nvrtcGetPTX", program) : cubin, output};
  }

 private:
  template <class... Arguments>
  int status_of(const std::string& name, Arguments... arguments) const {
    return library_.find<int(Arguments...)>(name)(arguments...);
  }

  template <class... Arguments>
  void call(const std::string& name, Arguments... arguments) const {
    if (const int status = status_of(name, arguments...)) {
      throw std::runtime_error(cat(name, " failed: ", describe(status)));
    }
  }

  std::string describe(int status) const {
    return library_.find<const char*(int)>("nvrtcGetErrorString")(status);
  }

  std::string fetch(const std::string& getter, void* program) const {
    size_t size = 0;
    call(getter + "Size", program, &size);
    std::string result(size, '\0');
    if (size > 0) call(getter, program, result.data());
    return result;
  }

  const SharedLibrary& library_;
  int major_ = 0, minor_ = 0;
};

}  // namespace

Tool describe_nvrtc() {
  const std::string path = find_nvrtc(Settings::read()).path;
  const auto [major, minor] = Nvrtc(path).version();
  return {path, cat(major, '.', minor)};
}

Artifact compile_cuda(const std::string& name, const std::string& source, const GpuTarget& target,
                      std::vector<std::string> flags) {
  Settings settings = Settings::read();
  const CudaLibrary library = find_nvrtc(settings, target.capability < 75 ? 12 : kNewestCuda);
  const std::string& nvrtc = library.path;
  // The cache cannot see a change in the user's own headers.
  const bool has_own_headers = std::ranges::any_of(flags,
                                                   [](const std::string& flag) {
                                                     return flag.starts_with("--include-path") ||
                                                            flag.starts_with("--pre-include");
                                                   }) ||
                               source.find("#include \"") != std::string::npos;
  if (has_own_headers) settings.file_caching = false;
  if (has_own_headers || source.find("#include") != std::string::npos) {
    for (const std::string& folder : cuda_header_folders(settings, library.major))
      flags.push_back("-I" + folder);
  }
  flags.insert(flags.end(), {"-arch=" + target.arch, "-std=c++20", "-default-device"});
  if (settings.source_locations) flags.emplace_back("-lineinfo");
  std::vector<std::string> libraries = settings.libraries;
  std::erase_if(libraries, std::not_fn(is_device_library));

  const std::string recipe = cat(file_identity(nvrtc), '\n', join(libraries, "\n", file_identity),
                                 '\n', join(flags, " "), '\n', source);
  return DiskCache(settings).get(cat(name, ' ', target.arch), recipe, [&] {
    if (library.major >= 13 && target.capability < 75) {
      throw std::runtime_error(cat("NVRTC ", library.major, " cannot compile for ", target.arch,
                                   "; put `nvidia-cuda-nvrtc-cu12` beside it"));
    }
    try {
      return Nvrtc(nvrtc).compile(source, flags);
    } catch (const std::runtime_error& error) {
      // Relocatable code is slower, so only a kernel that calls into the libraries is linked.
      const bool calls_out = text(error.what()).find("Unresolved extern") != std::string::npos;
      if (!calls_out || libraries.empty()) throw;
    }
    flags.emplace_back("-rdc=true");
    Artifact artifact = Nvrtc(nvrtc).compile(source, flags);
    artifact.image = link_cubins({artifact.image}, libraries, target.arch, settings);
    return artifact;
  });
}

Artifact compile_ptx(const std::string& name, const std::string& source, GpuTarget target,
                     std::vector<std::string> flags) {
  target.arch.replace(0, target.arch.find('_'), "compute");
  return compile_cuda(name, source, target, std::move(flags));
}

}  // namespace tw
