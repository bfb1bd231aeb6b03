#include "toolchain/nvrtc.h"

#include <algorithm>
#include <filesystem>

#include "emit/emit.h"
#include "ir/traverse.h"
#include "runtime/files.h"
#include "runtime/shared_library.h"
#include "support/log.h"
#include "toolchain/cuda_toolkit.h"
#include "toolchain/device_linker.h"
#include "toolchain/elf.h"
#include "toolchain/tool.h"
#include "toolchain/wgmma_check.h"

namespace tw {
namespace {

namespace fs = std::filesystem;

CudaLibrary find_nvrtc(const Settings& settings, int newest = kNewestCuda) {
  if (auto found = find_cuda_library("libnvrtc", settings, newest)) return *found;
  throw std::runtime_error(
      "the CUDA target needs NVRTC, which was not found; run `pip install 'tilewright[cuda]'`, or "
      "set CUDA_HOME to a CUDA toolkit");
}

class NvrtcLibrary {
 public:
  explicit NvrtcLibrary(const fs::path& path) : library_(SharedLibrary::for_good(path)) {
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

bool is_miscompiled(const Artifact& artifact) {
  return artifact.log.find("instructions are serialized") != std::string::npos &&
         std::ranges::any_of(elf::File(artifact.image).code(), has_shifted_accumulator);
}

/// Works around the fault of toolchain/wgmma_check.h, by making every accumulator look used.
Artifact compile_soundly(const NvrtcLibrary& nvrtc, const std::string& source,
                         std::vector<std::string> flags) {
  if (Artifact usual = nvrtc.compile(source, flags); !is_miscompiled(usual)) return usual;
  flags.emplace_back("-DTW_USE_PINNED_REGISTERS");
  if (Artifact second = nvrtc.compile(source, flags); !is_miscompiled(second)) return second;
  throw std::runtime_error(
      "ptxas has too few registers for this kernel's wgmma, and has compiled them wrongly; give "
      "the "
      "block more threads or smaller accumulators, or set TL_DISABLE_WGMMA");
}

bool includes_users_headers(const TranslationUnit& unit) {
  const auto names_headers = [](const std::string& flag) {
    return flag.starts_with("--include-path") || flag.starts_with("--pre-include");
  };
  return std::ranges::any_of(unit.flags, names_headers) ||
         unit.text.find("#include \"") != std::string::npos;
}

/// "compute_89" for "sm_89".
std::string virtual_arch(const std::string& arch) {
  return "compute" + arch.substr(arch.find('_'));
}

}  // namespace

Tool describe_nvrtc() {
  const std::string path = find_nvrtc(Settings::read()).path;
  const auto [major, minor] = NvrtcLibrary(path).version();
  return {path, cat(major, '.', minor)};
}

struct Nvrtc::Invocation {
  CudaLibrary library;
  std::vector<std::string> flags;
};

Nvrtc::Nvrtc(const GpuTarget& target, Output output)
    : Toolchain(output == Output::Ptx ? Traits{virtual_arch(target.arch), ".cu", ".ptx"}
                                      : Traits{target.arch, ".cu", ".cubin"}),
      capability_(target.capability) {}

TranslationUnit Nvrtc::emit(const Function& lowered) const {
  TranslationUnit unit{lowered.name, ""};
  unit.text = emit_cuda(lowered, &unit.origins);
  return unit;
}

std::vector<std::string> Nvrtc::flags(const Function& lowered, const Options& options) const {
  std::vector<std::string> flags;
  if (contains<Call>(lowered.body)) flags = options.foreign_flags;
  if (!options.contraction) flags.emplace_back("--fmad=false");
  if (options.explains) flags.emplace_back("--ptxas-options=-v");
  if (options.fast_math) flags.insert(flags.end(), {"--use_fast_math", "-DTW_FAST_MATH"});
  return flags;
}

Nvrtc::Invocation Nvrtc::invocation(const TranslationUnit& unit) const {
  const Settings settings = Settings::read();
  const CudaLibrary library = find_nvrtc(settings, capability_ < 75 ? 12 : kNewestCuda);
  std::vector<std::string> flags = unit.flags;
  if (includes_users_headers(unit) || unit.text.find("#include") != std::string::npos) {
    for (const std::string& folder : cuda_header_folders(settings, library.major))
      flags.push_back("-I" + folder);
  }
  flags.insert(flags.end(), {"-arch=" + traits().target, "-std=c++20", "-default-device"});
  if (settings.source_locations) flags.emplace_back("-lineinfo");
  return {library, flags};
}

std::optional<std::string> Nvrtc::identity(const TranslationUnit& unit) const {
  if (includes_users_headers(unit)) return std::nullopt;
  const auto [library, flags] = invocation(unit);
  return cat(file_identity(library.path), '\n', join(device_libraries(), "\n", file_identity), '\n',
             join(flags, " "));
}

Artifact Nvrtc::compile(const TranslationUnit& unit) const {
  auto [library, flags] = invocation(unit);
  if (library.major >= 13 && capability_ < 75) {
    throw std::runtime_error(cat("NVRTC ", library.major, " cannot compile for ", traits().target,
                                 "; put `nvidia-cuda-nvrtc-cu12` beside it"));
  }
  const NvrtcLibrary nvrtc(library.path);
  try {
    return compile_soundly(nvrtc, unit.text, flags);
  } catch (const std::runtime_error& error) {
    // Relocatable code is slower, so only a kernel that calls into the libraries is linked.
    const bool calls_out = text(error.what()).find("Unresolved extern") != std::string::npos;
    if (!calls_out || device_libraries().empty()) throw;
  }
  flags.emplace_back("-rdc=true");
  Artifact artifact = compile_soundly(nvrtc, unit.text, flags);
  artifact.image =
      link_cubins({artifact.image}, device_libraries(), traits().target, Settings::read());
  return artifact;
}

/// ptxas's notes that it had to serialise wgmma or ignore setmaxnreg.
std::vector<std::string> Nvrtc::remarks(const std::string& log) const {
  std::vector<std::string> remarks;
  for (const std::string& line : split(log, '\n')) {
    const size_t code = line.find("(C75");
    if (code != std::string::npos) remarks.push_back("ptxas reports " + line.substr(code));
  }
  return remarks;
}

}  // namespace tw
