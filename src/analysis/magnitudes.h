#pragma once

#include <map>

#include "ir/stmt.h"

namespace tw {

/// How large the integers of a function can get, in terms that the host can evaluate for a call.
class Magnitudes {
 public:
  /// No bound is larger; this one stands for anything that int32 cannot hold.
  static constexpr int64_t kTooLarge = INT32_MAX;

  explicit Magnitudes(const Stmt& body);

  /// An int64 of parameters and sizes that is at least `|e|`. Null if that depends on memory.
  Expr bound(const Expr& e) const;

 private:
  /// The value itself as an int64, if it is the same throughout a call.
  Expr value(const Expr& e) const;

  std::map<Var, Expr> definitions_;
  std::map<Var, Expr> extents_;
};

}  // namespace tw
