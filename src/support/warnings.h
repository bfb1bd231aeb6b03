#pragma once

#include "support/error.h"
#include "support/settings.h"

namespace tw {

/// Whether a warning is to be shown. Throws CompileError if the settings make it an error.
inline bool admit_warning(const SourceLoc& at, std::string_view message) {
  const Settings::Warnings policy = Settings::read().warnings;
  if (policy == Settings::Warnings::Fail) {
    throw CompileError(at, message, " (a warning, and TILEWRIGHT_WARNINGS_AS_ERRORS is on)");
  }
  return policy == Settings::Warnings::Show;
}

}  // namespace tw
