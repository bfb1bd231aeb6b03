#pragma once

#include <string>

#include "support/error.h"

namespace tw {

/// What is known of one property of a program.
struct Verdict {
  enum class Kind : uint8_t { Proved, Unknown, Refuted } kind = Kind::Proved;
  SourceLoc loc{};
  std::string reason{};  ///< Unless it is proved.

  template <class... Parts>
  void doubt(const SourceLoc& at, const Parts&... parts) {
    if (kind == Kind::Proved) *this = {Kind::Unknown, at, cat(parts...)};
  }
  template <class... Parts>
  void refute(const SourceLoc& at, const Parts&... parts) {
    if (!refuted()) *this = {Kind::Refuted, at, cat(parts...)};
  }
  bool refuted() const { return kind == Kind::Refuted; }
};

}  // namespace tw
