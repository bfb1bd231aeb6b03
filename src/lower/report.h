#pragma once

#include "lower/decision.h"
#include "lower/lower.h"

namespace tw {

/// Gathers what passes have to tell the user. None of them reads it.
class Report {
 public:
  Report(Lowered& lowered, bool explains) : lowered_(lowered), explains_(explains) {}

  /// Why the program will be slower than it could be.
  template <class... Parts>
  void remark(const SourceLoc& at, const Parts&... parts) {
    lowered_.remarks.push_back({at, cat(parts...)});
  }

  /// The others are for `explain`.
  template <class... Parts>
  void take(const SourceLoc& at, std::string_view feature, const Parts&... how) {
    if (explains_) lowered_.decisions.push_back({at, cat(feature, ": ", how...)});
  }
  void decline(const SourceLoc& at, std::string_view feature, const Declined& why) {
    take(at, cat("no ", feature), why.reason);
  }
  void show_tile(const Stmt& allocation) {
    if (explains_) lowered_.tiles.push_back(allocation);
  }

 private:
  Lowered& lowered_;
  bool explains_;
};

}  // namespace tw
