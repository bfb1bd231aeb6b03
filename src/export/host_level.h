#pragma once

#include "export/c_writer.h"
#include "export/entry.h"

namespace tw {

/// What the host level of `code` refers to: its image, or the functions of its object file.
void print_globals(CWriter& out, const ExportedCode& code, Machine::Kind kind);

/// The host level as statements, which do what HostProgram does. `out` has names for the dynamic
/// sizes and the parameters; that of a tensor is a tw_memory.
void print_host_level(CWriter& out, const ExportedCode& code, Machine::Kind kind);

}  // namespace tw
