#pragma once

#include <functional>
#include <optional>
#include <unordered_map>

#include "ir/stmt.h"

namespace tw {

/// Works out integer expressions for chosen values of their variables, looking through names.
class Evaluator {
 public:
  using Number = std::optional<int64_t>;

  /// Knows the names that `root` defines.
  explicit Evaluator(const Stmt& root);

  void set(const Var& var, int64_t value) { values_[var.id()] = value; }
  void forget(const Var& var) { values_.erase(var.id()); }
  /// What a name stands for; nothing for any other expression.
  Expr definition(const Expr& e) const;

  /// Nothing if it is undefined, or very long, or needs what `guess` cannot say.
  Number operator()(const Expr& e);

  /// Asked for the values of loads, and of variables that have none.
  std::function<Number(const Expr&)> guess = [](const Expr&) { return Number(); };

 private:
  Number evaluate(const Expr& e);

  std::unordered_map<const void*, Expr> definitions_;
  std::unordered_map<const void*, int64_t> values_;
  int steps_left_ = 0;
};

}  // namespace tw
