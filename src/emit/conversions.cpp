#include "emit/conversions.h"

#include "emit/format.h"
#include "support/float8.h"

namespace tw {
namespace {

/// A format with a sign, subnormals, and fewer exponent bits than float32.
struct Format {
  int bits, mantissa_bits, bias;
  uint32_t largest;  ///< The bits of the largest finite value.
  uint32_t limit;    ///< The bits that larger values narrow to.

  int shift() const { return 23 - mantissa_bits; }
  uint32_t sign() const { return 1U << (bits - 1); }
  uint32_t rebias() const { return static_cast<uint32_t>(127 - bias) << 23; }
  uint32_t least_normal() const { return rebias() + (1U << 23); }
};

Format format_of(DType dtype) {
  if (dtype == DType::F16) return {16, 10, 15, 0x7BFF, 0x7C00};
  if (dtype == DType::E2M1)
    return {4, kE2M1.mantissa_bits, kE2M1.bias, kE2M1.largest, kE2M1.largest};
  const Float8& format = dtype == DType::E4M3 ? kE4M3 : kE5M2;
  return {8, format.mantissa_bits, format.bias, format.largest, format.largest};
}

/// A subnormal is made normal with an extra leading one, which is then subtracted.
std::string widening(const Format& f) {
  return fmt::format(R"(  const u32 magnitude = x & {mask}, moved = magnitude << {shift};
  tw_word y = {{moved + {rebias}u}}, tiny = {{moved + {normal}u}}, one = {{{normal}u}};
  tiny.value -= one.value;
  y.bits = magnitude > {largest} ? moved | 0x7F800000 : moved < 0x00800000 ? tiny.bits : y.bits;
  y.bits |= (x & {sign}u) << {sign_shift};
  return y.value;
)",
                     "mask"_a = f.sign() - 1, "shift"_a = f.shift(), "rebias"_a = f.rebias(),
                     "normal"_a = f.least_normal(), "largest"_a = f.largest, "sign"_a = f.sign(),
                     "sign_shift"_a = 32 - f.bits);
}

/// A subnormal is rounded by adding a number whose last place is the result's.
std::string narrowing(const Format& f) {
  const uint32_t magic = f.least_normal() + (static_cast<uint32_t>(f.shift()) << 23);
  const uint32_t almost_half = (1U << (f.shift() - 1)) - 1;
  return fmt::format(R"(  const tw_word y = {{.value = x}}, magic = {{{magic}u}};
  const u32 bits = y.bits & 0x7FFFFFFF;
  tw_word tiny = {{bits}};
  tiny.value += magic.value;
  u32 z = bits < {normal}u ? tiny.bits - magic.bits : (bits - {offset}u + (bits >> {shift} & 1)) >> {shift};
  z = (z > {limit} ? {limit} : z) | (y.bits >> {sign_shift} & {sign});
  return bits > 0x7F800000 ? {nan} : z;
)",
                     "magic"_a = magic, "normal"_a = f.least_normal(),
                     "offset"_a = f.rebias() - almost_half, "shift"_a = f.shift(),
                     "limit"_a = f.limit, "sign_shift"_a = 32 - f.bits, "sign"_a = f.sign(),
                     "nan"_a = f.sign() - 1);
}

}  // namespace

std::string portable_conversion(DType from, DType to) {
  if (from == DType::BF16) return "  const tw_word y = {(u32)x << 16};\n  return y.value;\n";
  if (to == DType::BF16) {
    return "  const tw_word y = {.value = x};\n"
           "  return (x != x ? 0x7FFF0000 : y.bits + 0x7FFF + (y.bits >> 16 & 1)) >> 16;\n";
  }
  if (from == DType::E8M0) {
    return "  const tw_word y = {(u32)x << 23 | (x == 0 || x == 255) << 22};\n  return y.value;\n";
  }
  if (to == DType::E8M0) {
    return "  const tw_word y = {.value = x};\n"
           "  const u32 bits = y.bits & 0x7FFFFFFF, up = (bits + 0x7FFFFF) >> 23;\n"
           "  return bits > 0x7F800000 ? 255 : bits <= 0x400000 ? 0 : up < 254 ? up : 254;\n";
  }
  // Adding 2^22 times a magnitude's power of two leaves the number of half steps in the low bits.
  if (to == DType::E2M1) {
    return R"(  const tw_word y = {.value = x < 6.0f ? x : 6.0f};
  const u32 bits = y.bits & 0x7FFFFFFF;
  const tw_word magnitude = {bits < 0x40C00000 ? bits : 0x40C00000};
  const tw_word power = {(magnitude.bits > 0x3F800000 ? magnitude.bits : 0x3F800000) & 0x7F800000};
  const tw_word steps = {.value = power.value * 4194304.0f + magnitude.value};
  return ((steps.bits + (power.bits >> 22) + 2) & 7) | (y.bits >> 28 & 8);
)";
  }
  return to == DType::F32 ? widening(format_of(from)) : narrowing(format_of(to));
}

}  // namespace tw
