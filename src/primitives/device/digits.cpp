#include "primitives/device/digits.h"

#include "primitives/parts/order.h"
#include "support/integer.h"

namespace tw::primitives {

int Digits::passes() const {
  int64_t total = 0;
  for (const Key& key : keys_) total += ceil_div(key.bits, kBits);
  return static_cast<int>(total);
}

std::function<Expr(const Tuple&)> Digits::in_pass(Script& s, const Expr& pass) const {
  std::vector<Expr> has_begun(keys_.size());
  Expr shift = i32(0);
  Expr mask = i32(kValues - 1);
  int64_t first_pass = 0;
  for (size_t k = keys_.size(); k-- > 0;) {
    has_begun[k] = first_pass == 0 ? boolean(true) : s.let("has_begun", le(first_pass, pass));
    shift = select(has_begun[k], (pass - first_pass) * kBits, shift);
    first_pass += ceil_div(keys_[k].bits, kBits);
    if (const int odd_bits = keys_[k].bits % kBits)
      mask = select(eq(pass, first_pass - 1), i32((1 << odd_bits) - 1), mask);
  }
  return [&s, keys = keys_, has_begun, shift = s.let("shift", shift),
          mask = s.let("mask", mask)](const Tuple& item) {
    Expr word;
    for (size_t k = keys.size(); k-- > 0;) {
      const Expr key = sort_key(s.let("key", item[k]), keys[k].descending);
      const Expr shifted = cast(DType::U32, key >> cast(key.dtype(), shift));
      word = word ? select(has_begun[k], shifted, word) : shifted;
    }
    return s.let("digit", narrow(word & cast(DType::U32, mask)));
  };
}

Tuple Digits::padding(const Types& types) const {
  Tuple item = zeros(types);
  for (size_t k = 0; k < keys_.size(); ++k) item[k] = last_in_order(types[k], keys_[k].descending);
  return item;
}

}  // namespace tw::primitives
