#pragma once

#include "export/target.h"
#include "ir/function.h"
#include "runtime/signature.h"

namespace tw {

/// One variant of a function, compiled for one target.
struct ExportedCode {
  Assumptions assumptions;
  Function lowered;
  std::string symbol;  ///< Unique to it, also among libraries. It starts the symbols of its code.
  std::string image;   ///< A cubin or PTX; or for a CPU an object file, which is linked instead.

  std::string symbol_of(const Launch& launch) const { return cat(symbol, '_', launch.name); }
};

/// A function of an exported library.
struct Entry {
  struct Build {
    ExportTarget target;
    std::vector<ExportedCode> variants;  ///< The best first. The last suits any call.
  };

  std::string symbol;
  Function function;
  Signature signature;
  std::vector<Build> builds;
};

/// The C header of a library, and the source that defines what it declares.
std::string print_header(const std::string& library, const std::vector<Entry>& entries);
std::string print_source(const std::string& library, const std::vector<Entry>& entries);

/// The runtime's core as one source, which shows only the two functions of core/entry.h.
std::string print_core(const std::string& library);

/// The declarator of an entry, with these names for its parameters.
std::string prototype(const Entry& entry, const std::vector<std::string>& names);

}  // namespace tw
