#pragma once

#include <functional>

#include "lower/code.h"

namespace tw {

/// Up to 2 x 2 registers of AMX, with 16 x 16 sums in each. They start from zero.
class TileSums {
 public:
  /// Where each band of a, or each vector of b, has its 16 rows of words.
  struct Operand {
    std::function<Expr(int64_t)> address;
    Expr byte_pitch;
  };

  TileSums(Code& code, int64_t bands, int64_t vectors);

  void add_product(DType elements, const Operand& a, const Operand& b) const;

  /// `address` is given a register's first row, and the number of its vector.
  void store(const Expr& byte_pitch, const std::function<Expr(int64_t, int64_t)>& address) const;

 private:
  void for_each(const std::function<void(int64_t, int64_t, const Expr&)>& body) const;

  Code& code_;
  int64_t bands_, vectors_;
};

}  // namespace tw
