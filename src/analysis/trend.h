#pragma once

#include <map>

#include "ir/stmt.h"

namespace tw {

/// Which way the integers of a tree tend to go as one variable grows. It is a guess, for cost
/// models: it looks past conditions, and takes what is loaded to be steady.
class Trends {
 public:
  Trends(const Stmt& root, const Var& var);

  /// 1 if `e` grows, -1 if it shrinks, and 0 if it does neither or both.
  int of(const Expr& e) const;

 private:
  std::map<Var, int> known_;
};

}  // namespace tw
