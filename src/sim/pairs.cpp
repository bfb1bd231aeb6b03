#include <cmath>

#include "sim/effects.h"
#include "sim/memory.h"
#include "support/half.h"

namespace tw::sim {
namespace {

/// `a b + c`, rounded to odd: rounding that again, to a narrower type, is as good as rounding once.
float fused(double a, double b, double c) {
  const double exact = std::fma(a, b, c);
  const auto near = static_cast<float>(exact);
  if (!std::isfinite(near) || near == exact || std::bit_cast<uint32_t>(near) % 2 == 1) return near;
  return std::nextafter(near, exact > near ? INFINITY : -INFINITY);
}

/// d = f(a, b, c). As arithmetic, this passes undefined values on, and does not warn of them.
template <class F>
void compute(const WarpStep& step, F f) {
  const auto operand = [&](size_t i) { return step.evaluate(*step.code.operands.at(i).value); };
  const Value a = operand(1);
  const Value b = operand(2);
  const Value c = operand(3);
  const Registers result(step, 0, 1, Touch::Write);
  result.define();
  for (const int lane : Each(step.lanes)) {
    result.set(lane, 0, static_cast<uint32_t>(f(a.bits(lane), b.bits(lane), c.bits(lane))));
    result.taint(lane, 0, 4, first_of(a.origin(lane), first_of(b.origin(lane), c.origin(lane))));
  }
}

}  // namespace

void fma_pairs(const WarpStep& step) {
  const bool is_half = step.modifiers().dtype == DType::F16;
  const auto widen = is_half ? float16_to_float : bfloat16_to_float;
  const auto narrow = is_half ? float_to_float16 : float_to_bfloat16;
  compute(step, [&](uint64_t a, uint64_t b, uint64_t c) {
    uint32_t pair = 0;
    for (const int shift : {0, 16}) {
      const auto part = [&](uint64_t bits) { return widen(static_cast<uint16_t>(bits >> shift)); };
      pair |= uint32_t{narrow(fused(part(a), part(b), part(c)))} << shift;
    }
    return pair;
  });
}

void mask_and_set(const WarpStep& step) {
  compute(step, [](uint64_t a, uint64_t mask, uint64_t bits) { return (a & mask) | bits; });
}

}  // namespace tw::sim
