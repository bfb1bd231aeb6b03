#include "toolchain/c_compiler.h"

#include <filesystem>

#include "emit/emit.h"
#include "runtime/files.h"
#include "support/system.h"
#include "toolchain/device_linker.h"
#include "toolchain/tool.h"

namespace tw {
namespace {

std::vector<std::string> host_libraries() {
  std::vector<std::string> libraries = Settings::read().libraries;
  std::erase_if(libraries, is_device_library);
  return libraries;
}

/// Words that link the libraries, and let the loader find those that are shared.
std::vector<std::string> linking(const std::vector<std::string>& libraries) {
  std::vector<std::string> words;
  for (const std::filesystem::path library : libraries) {
    if (!kIsMacOs) words.emplace_back("-Wl,--no-as-needed");
    words.insert(words.end(), {library, "-Xlinker", "-rpath", "-Xlinker", library.parent_path()});
  }
  words.emplace_back("-lm");
  return words;
}

}  // namespace

std::vector<std::string> c_compiler() {
  const Settings settings = Settings::read();
  if (std::vector<std::string> command = settings.c_compiler; !command.empty()) {
    const auto path = find_program(command[0], settings.program_folders);
    if (!path) {
      throw std::runtime_error(
          cat("CC names '", command[0],
              "', which is not a program; set it to a C compiler, or unset it"));
    }
    command[0] = *path;
    return command;
  }
  for (const char* name : {"cc", "gcc", "clang"}) {
    if (const auto path = find_program(name, settings.program_folders)) return {*path};
  }
  throw std::runtime_error(
      "the CPU target needs a C compiler, and PATH has no cc, gcc or clang; install one or set CC");
}

Tool describe_c_compiler() {
  std::vector<std::string> command = c_compiler();
  const std::string path = join(command, " ");
  command.emplace_back("--version");
  const std::string output = run_program(command, TemporaryFolder()).output;
  return {path, output.substr(0, output.find('\n'))};
}

CCompiler::CCompiler(const CpuTarget& target)
    : Toolchain({target.arch, ".c", ".so", kLongestUnrolledInC}),
      target_flags_(target.compiler_flags) {}

TranslationUnit CCompiler::emit(const Function& lowered) const {
  return {lowered.name, emit_c(lowered)};
}

std::vector<std::string> CCompiler::flags(const Function& /*lowered*/,
                                          const Options& options) const {
  std::vector<std::string> flags;
  if (options.fast_math) flags.emplace_back("-DTW_FAST_MATH");
  if (!options.contraction) flags.emplace_back("-ffp-contract=off");
  return flags;
}

std::vector<std::string> CCompiler::command(const std::vector<std::string>& flags) const {
  std::vector<std::string> words = c_compiler();
  for (std::string& flag : split(cat(kCFlags, ' ', target_flags_, " -pipe -fPIC"), ' '))
    words.push_back(std::move(flag));
  words.insert(words.end(), flags.begin(), flags.end());
  return words;
}

std::optional<std::string> CCompiler::identity(const TranslationUnit& unit) const {
  const std::vector<std::string> words = command(unit.flags);
  return cat(file_identity(words[0]), '\n', join(host_libraries(), "\n", file_identity), '\n',
             join(words, " "));
}

Artifact CCompiler::compile(const TranslationUnit& unit) const {
  std::vector<std::string> words = command(unit.flags);
  words.emplace_back("-shared");
  return run_compiler(words, unit.text, traits().source_suffix, linking(host_libraries()));
}

}  // namespace tw
