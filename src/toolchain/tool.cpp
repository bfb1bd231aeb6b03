#include "toolchain/tool.h"

#include <stdexcept>

#include "runtime/files.h"
#include "support/log.h"
#include "support/text.h"

namespace tw {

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

}  // namespace tw
