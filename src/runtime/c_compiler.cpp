#include <filesystem>

#include "emit/emit.h"
#include "runtime/device_linker.h"
#include "runtime/files.h"
#include "runtime/toolchain.h"
#include "support/error.h"
#include "support/log.h"
#include "support/settings.h"
#include "support/system.h"

namespace tw {
namespace {

std::vector<std::string> find_compiler(const Settings& settings) {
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

std::vector<std::string> c_compiler() { return find_compiler(Settings::read()); }

Tool describe_c_compiler() {
  std::vector<std::string> command = c_compiler();
  const std::string path = join(command, " ");
  command.emplace_back("--version");
  const std::string output = run_program(command, TemporaryFolder()).output;
  return {path, output.substr(0, output.find('\n'))};
}

Artifact run_compiler(std::vector<std::string> command, const std::string& source,
                      std::string_view suffix, const std::vector<std::string>& last) {
  const TemporaryFolder folder;
  const std::string input = cat(folder.path(), "/kernel", suffix);
  const std::string output = folder.path() + "/kernel.so";
  write_file(input, source);
  command.insert(command.end(), {input, "-o", output});
  command.insert(command.end(), last.begin(), last.end());
  log(Level::Debug, "running ", join(command, " "));
  Outcome outcome = run_program(command, folder);
  // GCC 12's vectoriser breaks down over some choices between integers of mixed widths.
  if (!outcome.succeeded && outcome.output.find("internal compiler error") != std::string::npos) {
    command.insert(command.end(), {"-fno-openmp-simd", "-fno-tree-vectorize"});
    outcome = run_program(command, folder);
  }
  if (!outcome.succeeded) {
    throw std::runtime_error(
        cat(command[0], " could not compile the kernel:\n", outcome.output, kBlameForTools));
  }
  return Artifact{read_file(output), outcome.output};
}

Artifact compile_c(const std::string& name, const std::string& source, const CpuTarget& target,
                   const std::vector<std::string>& flags) {
  const Settings settings = Settings::read();
  std::vector<std::string> command = find_compiler(settings);
  const std::string usual = cat(kCFlags, ' ', target.compiler_flags, " -pipe -fPIC -shared");
  for (std::string& flag : split(usual, ' ')) command.push_back(std::move(flag));
  command.insert(command.end(), flags.begin(), flags.end());
  std::vector<std::string> libraries = settings.libraries;
  std::erase_if(libraries, is_device_library);

  const std::string recipe =
      cat(file_identity(command[0]), '\n', join(libraries, "\n", file_identity), '\n',
          join(command, " "), '\n', source);
  return DiskCache(settings).get(cat(name, ' ', target.arch), recipe, [&] {
    return run_compiler(command, source, ".c", linking(libraries));
  });
}

}  // namespace tw
