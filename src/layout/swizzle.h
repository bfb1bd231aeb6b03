#pragma once

#include "layout/layout.h"

namespace tw::algebra {

/// A permutation of offsets that is its own inverse. It XORs the `bits` bits at `base + shift` into
/// those at `base`; or, if `shift` is negative, those at `base` into those at `base - shift`.
class Swizzle {
 public:
  Swizzle(int64_t bits, int64_t base, int64_t shift) : bits_(bits), base_(base), shift_(shift) {
    if (bits < 0 || base < 0) refuse(*this, " has a negative width or base");
    if (-bits < shift && shift < bits) refuse("the bit fields of ", *this, " overlap");
    if (bits > 63 || base > 63 || shift > 63 - bits - base || shift < bits + base - 63) {
      refuse("the bit fields of ", *this, " do not fit int64");
    }
  }

  int64_t operator()(int64_t offset) const {
    const int64_t field = ((int64_t{1} << bits_) - 1) << base_;
    return offset ^ (shift_ >= 0 ? offset >> shift_ & field : (offset & field) << -shift_);
  }

  int64_t bits() const { return bits_; }
  int64_t base() const { return base_; }
  int64_t shift() const { return shift_; }
  bool operator==(const Swizzle&) const = default;

  friend std::string to_string(const Swizzle& s) {
    return cat("Sw<", s.bits_, ',', s.base_, ',', s.shift_, '>');
  }

 private:
  int64_t bits_, base_, shift_;
};

/// The function swizzle(offset + layout(coordinate)).
struct SwizzledLayout {
  Swizzle swizzle;
  int64_t offset;
  Layout layout;

  bool operator==(const SwizzledLayout&) const = default;
};

inline int64_t evaluate(const SwizzledLayout& s, const IntTree& coordinate) {
  return s.swizzle(checked_sum(s.offset, evaluate(s.layout, coordinate)));
}

}  // namespace tw::algebra
