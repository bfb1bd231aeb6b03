#include "emit/emit.h"
#include "runtime/files.h"
#include "runtime/toolchain.h"
#include "support/error.h"
#include "support/settings.h"

namespace tw {
namespace {

/// The compiler's path, and any words that go with it.
std::vector<std::string> find_compiler(const Settings& settings) {
  if (std::vector<std::string> command = settings.c_compiler; !command.empty()) {
    const auto path = find_program(command[0], settings.program_folders);
    if (!path) throw std::runtime_error(cat("CC names '", command[0], "', which is not a program"));
    command[0] = *path;
    return command;
  }
  for (const char* name : {"cc", "gcc", "clang"}) {
    if (const auto path = find_program(name, settings.program_folders)) return {*path};
  }
  throw std::runtime_error(
      "the CPU target needs a C compiler, and PATH has no cc, gcc or clang; install one or set CC");
}

}  // namespace

Artifact compile_c(const std::string& source, const CpuTarget& target) {
  const Settings settings = Settings::read();
  std::vector<std::string> command = find_compiler(settings);
  const std::string flags = cat(kCFlags, ' ', target.compiler_flags, " -pipe -fPIC -shared");
  for (std::string& flag : split(flags, ' ')) command.push_back(std::move(flag));

  const std::string recipe = cat(file_identity(command[0]), '\n', join(command, " "), '\n', source);
  return cached(settings.cache_folder, recipe, [&] {
    const TemporaryFolder folder;
    const std::string input = folder.path() + "/kernel.c";
    const std::string output = folder.path() + "/kernel.so";
    const std::string log = folder.path() + "/log";
    write_file(input, source);
    command.insert(command.end(), {input, "-o", output, "-lm"});
    if (!run_program(command, log)) {
      throw std::runtime_error(cat(command[0], " could not compile the kernel:\n", read_file(log)));
    }
    return Artifact{read_file(output), read_file(log)};
  });
}

}  // namespace tw
