#pragma once

#include <string>
#include <vector>

#include "runtime/disk_cache.h"

/// What the toolchains have in common.
namespace tw {

struct Tool {
  std::string path, version;
};

Tool describe_c_compiler();
Tool describe_nvrtc();

/// Runs `command` on a file that has the source and that suffix, with `last` after the output's
/// name.
Artifact run_compiler(std::vector<std::string> command, const std::string& source,
                      std::string_view suffix, const std::vector<std::string>& last = {});

/// Follows the words of a tool that refused a source.
inline constexpr std::string_view kBlameForTools =
    "\nIf `tilewright doctor` finds nothing wrong, and the fault is in no source, flag or library "
    "of yours, this is a bug in Tilewright.";

}  // namespace tw
