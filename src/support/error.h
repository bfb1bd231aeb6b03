#pragma once

#include <stdexcept>
#include <string>
#include <string_view>

#include "support/text.h"

namespace tw {

/// A line of the user's program. Copies are cheap: file names are interned for good.
class SourceLoc {
 public:
  SourceLoc() = default;
  SourceLoc(std::string_view file, int line);

  bool known() const { return file_ != nullptr; }
  std::string_view file() const { return known() ? std::string_view(*file_) : "<unknown>"; }
  int line() const { return line_; }

 private:
  const std::string* file_ = nullptr;
  int line_ = 0;
};

std::string to_string(const SourceLoc& loc);

/// A fault that can be laid at a line of the user's program.
class LocatedError : public std::runtime_error {
 public:
  template <class... Parts>
  explicit LocatedError(const SourceLoc& at, const Parts&... parts)
      : runtime_error(at.known() ? cat(at, ": ", parts...) : cat(parts...)), loc_(at) {}

  const SourceLoc& loc() const { return loc_; }

 private:
  SourceLoc loc_;
};

/// The program is wrong, and the compiler saw it.
struct CompileError : LocatedError {
  using LocatedError::LocatedError;
};

/// The program or its data is wrong, and a run showed it.
struct KernelFault : LocatedError {
  using LocatedError::LocatedError;
};

/// Tilewright is wrong.
struct InternalError : std::logic_error {
  template <class... Parts>
  explicit InternalError(const Parts&... parts)
      : logic_error(cat("internal error (a bug in Tilewright, not in your kernel): ", parts...)) {}
};

/// States an invariant of the compiler. The parts become text only if it is broken.
template <class... Parts>
void ensure(bool holds, const Parts&... parts) {
  if (!holds) throw InternalError(parts...);
}

}  // namespace tw
