#pragma once

#include "primitives/parts/script.h"

namespace tw::primitives {

/// How a radix sort reads the first parts of its items: a byte for each pass, the last part's
/// lowest first.
class Digits {
 public:
  static constexpr int kBits = 8;
  static constexpr int kValues = 1 << kBits;

  struct Key {
    int bits;  ///< Those above do not count.
    bool descending;
  };
  explicit Digits(std::vector<Key> keys) : keys_(std::move(keys)) {}

  int passes() const;

  /// From an item to its int32 digit in one pass.
  std::function<Expr(const Tuple&)> in_pass(Script& s, const Expr& pass) const;

  /// An item whose digit is the greatest in every pass.
  Tuple padding(const Types& types) const;

 private:
  std::vector<Key> keys_;
};

}  // namespace tw::primitives
