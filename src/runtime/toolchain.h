#pragma once

#include <string>
#include <vector>

#include "runtime/disk_cache.h"
#include "target/target.h"

/// From emitted source to machine code, through the disk cache, which lists it under `name`. A hit
/// neither loads nor runs the tool. A tool that cannot be found is a std::runtime_error that says
/// how to get it.
namespace tw {

/// A shared object, from the system's C compiler.
Artifact compile_c(const std::string& name, const std::string& source, const CpuTarget& target,
                   const std::vector<std::string>& flags = {});

/// A cubin, from NVRTC. Unless the settings say otherwise, it has a table of the source's lines.
Artifact compile_cuda(const std::string& name, const std::string& source, const GpuTarget& target,
                      std::vector<std::string> flags = {});

/// PTX instead, which a driver can compile for that GPU and later ones.
Artifact compile_ptx(const std::string& name, const std::string& source, GpuTarget target,
                     std::vector<std::string> flags);

/// A code object for an AMD GPU, from clang.
Artifact compile_hip(const std::string& name, const std::string& source, const GpuTarget& target,
                     const std::vector<std::string>& flags);

/// The C compiler's path, and any words that go with it.
std::vector<std::string> c_compiler();

/// Runs `command` on a file that has the source and that suffix, with `last` after the output's
/// name.
Artifact run_compiler(std::vector<std::string> command, const std::string& source,
                      std::string_view suffix, const std::vector<std::string>& last = {});

struct Tool {
  std::string path, version;
};

Tool describe_c_compiler();
Tool describe_nvrtc();

/// Follows the words of a tool that refused a source.
inline constexpr std::string_view kBlameForTools =
    "\nIf `tilewright doctor` finds nothing wrong, and the fault is in no source, flag or library "
    "of yours, this is a bug in Tilewright.";

}  // namespace tw
