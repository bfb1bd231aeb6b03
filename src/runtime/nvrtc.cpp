#include <filesystem>
#include <map>
#include <mutex>

#include "runtime/files.h"
#include "runtime/shared_library.h"
#include "runtime/toolchain.h"
#include "support/error.h"
#include "support/settings.h"

namespace tw {
namespace {

namespace fs = std::filesystem;

std::mutex mutex;
std::vector<std::string> package_folders;

std::vector<fs::path> search_path(const Settings& settings) {
  std::vector<fs::path> folders;
  for (const char* package : {"nvidia/cu13/lib", "nvidia/cuda_nvrtc/lib"}) {
    const std::lock_guard lock(mutex);
    for (const fs::path root : package_folders) folders.push_back(root / package);
  }
  std::vector<fs::path> toolkits(settings.cuda_toolkits.begin(), settings.cuda_toolkits.end());
  if (const auto nvcc = find_program("nvcc", settings.program_folders)) {
    toolkits.push_back(fs::canonical(*nvcc).parent_path().parent_path());
  }
  toolkits.emplace_back("/usr/local/cuda");
  for (const fs::path& root : toolkits)
    folders.insert(folders.end(), {root / "lib64", root / "lib"});
  folders.insert(folders.end(), settings.library_folders.begin(), settings.library_folders.end());
  return folders;
}

fs::path find_nvrtc(const Settings& settings) {
  for (const fs::path& folder : search_path(settings)) {
    for (const char* name : {"libnvrtc.so.13", "libnvrtc.so.12"}) {
      if (std::error_code ignored; fs::exists(folder / name, ignored)) return folder / name;
    }
  }
  throw std::runtime_error(
      "the CUDA target needs NVRTC, which was not found; run `pip install 'tilewright[cuda]'`, or "
      "set CUDA_HOME to a CUDA toolkit");
}

class Nvrtc {
 public:
  explicit Nvrtc(const fs::path& path) : library_(path) {
    call("nvrtcVersion", &major_, &minor_);
    // NVRTC opens this by name alone, and would not look beside itself.
    const fs::path builtins =
        path.parent_path() / cat("libnvrtc-builtins.so.", major_, '.', minor_);
    if (fs::exists(builtins)) builtins_.emplace(builtins);
  }

  /// Libraries stay loaded for good.
  static const Nvrtc& at(const fs::path& path) {
    static auto& loaded = *new std::map<fs::path, Nvrtc>;
    const std::lock_guard lock(mutex);
    return loaded.try_emplace(path, path).first->second;
  }

  Artifact compile(const std::string& source, const std::vector<std::string>& flags) const {
    std::vector<const char*> words;
    words.reserve(flags.size() + 1);
    for (const std::string& flag : flags) words.push_back(flag.c_str());
    // Its own cache would start the driver, only to repeat ours.
    if (std::pair(major_, minor_) >= std::pair(12, 9)) words.push_back("--no-cache");
    if (std::pair(major_, minor_) >= std::pair(12, 4)) words.push_back("--minimal");

    void* program = nullptr;
    call("nvrtcCreateProgram", &program, source.c_str(), "kernel.cu", 0, nullptr, nullptr);
    const std::unique_ptr<void*, int (*)(void**)> owner(
        &program, library_.find<int(void**)>("nvrtcDestroyProgram"));
    const int status =
        status_of("nvrtcCompileProgram", program, static_cast<int>(words.size()), words.data());
    std::string log = fetch("nvrtcGetProgramLog", program);
    std::erase(log, '\0');
    if (status != 0) {
      throw std::runtime_error(
          cat("NVRTC could not compile the kernel (", describe(status), "):\n", log));
    }
    return {fetch("nvrtcGetCUBIN", program), log};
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
    call(getter, program, result.data());
    return result;
  }

  SharedLibrary library_;
  std::optional<SharedLibrary> builtins_;
  int major_ = 0, minor_ = 0;
};

}  // namespace

void set_package_folders(std::vector<std::string> folders) {
  const std::lock_guard lock(mutex);
  package_folders = std::move(folders);
}

Artifact compile_cuda(const std::string& source, const GpuTarget& target, bool fast_math) {
  const Settings settings = Settings::read();
  const fs::path library = find_nvrtc(settings);
  std::vector<std::string> flags{"-arch=" + target.arch, "-std=c++20", "-default-device"};
  if (fast_math) flags.emplace_back("--use_fast_math");
  const std::string recipe = cat(file_identity(library), '\n', join(flags, " "), '\n', source);
  return cached(settings.cache_folder, recipe,
                [&] { return Nvrtc::at(library).compile(source, flags); });
}

}  // namespace tw
