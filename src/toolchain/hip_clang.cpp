#include "toolchain/hip_clang.h"

#include <filesystem>

#include "emit/emit.h"
#include "runtime/files.h"
#include "toolchain/tool.h"

namespace tw {
namespace {

namespace fs = std::filesystem;

std::string find_clang(const Settings& settings) {
  if (const auto own = find_program("clang", {settings.rocm + "/llvm/bin"})) return *own;
  constexpr int kOldest = 19, kNewest = 30;
  for (int release = kOldest; release <= kNewest; ++release) {
    if (const auto path = find_program(cat("clang-", release), settings.program_folders))
      return *path;
  }
  throw std::runtime_error(
      "the HIP target needs ROCm's clang, or clang-19 or later with its lld, and none was found; "
      "install clang-19 and lld-19, or set ROCM_PATH");
}

/// ROCm's mathematical functions, and the small files that set them to be exact.
std::vector<std::string> math_libraries(const Settings& settings) {
  for (const fs::path root :
       {settings.rocm.c_str(), "/usr/lib/x86_64-linux-gnu", "/usr/lib/aarch64-linux-gnu"}) {
    const fs::path folder = root / "amdgcn/bitcode";
    if (std::error_code ignored; !fs::exists(folder / "ocml.bc", ignored)) continue;
    std::vector<std::string> files{folder / "ocml.bc"};
    // They ask for the architecture only to learn whether it multiplies and adds at once.
    for (const char* choice : {"correctly_rounded_sqrt_on", "daz_opt_off", "finite_only_off",
                               "unsafe_math_off", "isa_version_90a"})
      files.push_back(folder / cat("oclc_", choice, ".bc"));
    return files;
  }
  throw std::runtime_error(
      "this kernel's mathematical functions need ROCm's device library, which was not found; "
      "install rocm-device-libs, or set ROCM_PATH");
}

struct Invocation {
  std::vector<std::string> command;
  std::string identity;  ///< Of the files that it reads.
};

Invocation invocation(const TranslationUnit& unit, const std::string& arch) {
  const Settings settings = Settings::read();
  std::vector<std::string> command = split(
      "-x hip --offload-device-only --no-gpu-bundle-output -nogpuinc -nogpulib -std=c++20 -O3 -w "
      "-fno-strict-aliasing -fwrapv",
      ' ');
  command.insert(command.begin(), find_clang(settings));
  command.push_back("--offload-arch=" + arch);
  command.insert(command.end(), unit.flags.begin(), unit.flags.end());
  std::string identity = file_identity(command[0]);
  if (unit.text.find("__ocml_") != std::string::npos) {
    for (const std::string& library : math_libraries(settings)) {
      command.insert(command.end(), {"-Xclang", "-mlink-builtin-bitcode", "-Xclang", library});
      identity += file_identity(library);
    }
  }
  return {command, identity};
}

}  // namespace

TranslationUnit HipClang::emit(const Function& lowered) const {
  return {lowered.name, emit_hip(lowered)};
}

std::vector<std::string> HipClang::flags(const Function& /*lowered*/,
                                         const Options& options) const {
  std::vector<std::string> flags{options.contraction ? "-ffp-contract=fast" : "-ffp-contract=off"};
  if (options.fast_math)
    flags.insert(flags.end(), {"-fapprox-func", "-fgpu-flush-denormals-to-zero"});
  return flags;
}

std::optional<std::string> HipClang::identity(const TranslationUnit& unit) const {
  const auto [command, files] = invocation(unit, traits().target);
  return cat(files, '\n', join(command, " "));
}

Artifact HipClang::compile(const TranslationUnit& unit) const {
  return run_compiler(invocation(unit, traits().target).command, unit.text, traits().source_suffix);
}

}  // namespace tw
