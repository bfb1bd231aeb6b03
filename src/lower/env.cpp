#include "lower/env.h"

#include "ir/world.h"

namespace tw {

Env::Env(const Kernel& kernel, const SourceLoc& loc, const Facts& outer, const Options& options,
         bool is_mapped)
    : outer_(outer),
      options(options),
      kernel(kernel),
      loc(loc),
      communicates(any_stmt(kernel.body, is_communication)),
      uses_library(communicates && !is_mapped) {}

Env::Env(const Env& first, const Kernel& lowered, const Options& options)
    : outer_(first.outer_),
      options(options),
      kernel(lowered),
      loc(first.loc),
      communicates(first.communicates),
      uses_library(first.uses_library) {}

}  // namespace tw
