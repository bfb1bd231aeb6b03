#pragma once

#include <set>

#include "ir/stmt.h"

namespace tw {

/// The values in a tree that are constants once loops are unrolled.
class Constants {
 public:
  /// All the loops that are marked so, or only the one with the index `only`.
  explicit Constants(const Stmt& body, const Expr& only = {});

  bool has(const Expr& e) const;

 private:
  std::set<const void*> names_;
};

}  // namespace tw
