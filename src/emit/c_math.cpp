#include "emit/c_math.h"

#include <algorithm>

namespace tw {
namespace {

/// The polynomials are minimax fits on the ranges that their arguments are reduced to. Adding
/// 0x1.8p23 rounds a number to an integer, and leaves that in the low bits.
const std::vector<VectorMath>& functions() {
  static const std::vector<VectorMath> all{
      // On integers this takes two instructions. It loses a NaN.
      {"clamp", {}, R"(f32 tw_clamp_f32(f32 x, f32 negative, f32 positive) {
  const u32 bits = (tw_word){.value = x}.bits, least = (tw_word){.value = negative}.bits;
  const i32 raised = bits < least ? bits : least, most = (tw_word){.value = positive}.bits;
  return (tw_word){raised < most ? raised : most}.value;
})"},
      // y times 2^n, given n + TW_ROUNDER. At the least n a factor is zero, since an underflow is
      // slow on many processors.
      {"scale", {}, R"(f32 tw_scale_f32(f32 y, tw_word n) {
#ifdef TW_FAST_MATH
#define TW_LEAST_POWER -126.0f
  return (y + y) * (tw_word){n.bits << 23}.value;
#else
#define TW_LEAST_POWER -254.0f
  const u32 half = n.bits >> 1;
  return y * (tw_word){half << 23}.value * (tw_word){(n.bits - half) << 23}.value;
#endif
#define TW_ROUNDER (0x1.8p23f - TW_LEAST_POWER)
})"},
      {"exp2", {"clamp", "scale"}, R"(f32 tw_exp2_f32(f32 x) {
  const f32 z = tw_clamp_f32(x, TW_LEAST_POWER, 128);
  const tw_word n = {.value = z + TW_ROUNDER};
  const f32 r = z - (n.value - TW_ROUNDER), s = r * r;
  const f32 y = tw_scale_f32(1 + r * (0.6931472f + r * 0.24022648f +
      s * (0.055503596f + r * 0.009618499f + s * (0.001339097f + r * 0.0001532931f))), n);
  return x != x ? x : y;
})"},
      {"exp", {"clamp", "scale"}, R"(f32 tw_exp_f32(f32 x) {
  const f32 z = tw_clamp_f32(x, TW_LEAST_POWER * 0.6931472f, 89);
  const tw_word n = {.value = z * 1.442695f + TW_ROUNDER};
  const f32 whole = n.value - TW_ROUNDER;
  const f32 r = z - whole * 0.693359375f + whole * 2.1219444e-4f, s = r * r;
  const f32 y = tw_scale_f32(1 + r * (1 + r * 0.49999994f +
      s * (0.16666521f + r * 0.04166828f + s * (0.0083686905f + r * 0.0013819512f))), n);
  return x != x ? x : y;
})"},
      // The logarithm of x over the power of two that is nearest to it.
      {"log_near_one", {}, R"(f32 tw_log_near_one_f32(f32 x, f32* power) {
  const tw_word normal = {.value = x * (x < 0x1p-126f ? 0x1p23f : 1)};
  const i32 n = (i32)(normal.bits - 0x3F3504F3) >> 23;
  const f32 r = (tw_word){normal.bits - ((u32)n << 23)}.value - 1;
  *power = (f32)n - (x < 0x1p-126f ? 23 : 0);
  const f32 y = r + r * r * (-0.49999988f + r * (0.33333325f + r * (-0.250016f + r * (0.20002f +
      r * (-0.16608763f + r * (0.14181219f + r * (-0.13244689f + r * (0.12908499f -
      r * 0.07622862f))))))));
  const f32 special = x == 0 ? -__builtin_inff() : x < 0 ? __builtin_nanf("") : x;
  return (x > 0) & (x < __builtin_inff()) ? y : special;
})"},
      {"log", {"log_near_one"}, R"(f32 tw_log_f32(f32 x) {
  f32 n;
  const f32 y = tw_log_near_one_f32(x, &n);
  return n * 0.693359375f + (y - n * 2.1219444e-4f);
})"},
      {"log2", {"log_near_one"}, R"(f32 tw_log2_f32(f32 x) {
  f32 n;
  const f32 y = tw_log_near_one_f32(x, &n);
  return n + (y + y * 0.44269504f);
})"},
      {"log1p", {"log"}, R"(f32 tw_log1p_f32(f32 x) {
  const f32 sum = 1 + x, lost = (x - (sum - 1)) / sum;
  const f32 y = tw_log_f32(sum) + (lost == lost ? lost : 0);
  return sum == 1 ? x : y;
})"},
      {"tanh", {"exp"}, R"(f32 tw_tanh_f32(f32 x) {
  const f32 a = __builtin_fabsf(x), s = a * a, far = 1 - 2 / (tw_exp_f32(a + a) + 1);
  const f32 near = a + a * s * (-0.33333284f + s * (0.13331486f + s * (-0.053743172f +
      s * (0.020649709f - s * 0.005716203f))));
  return __builtin_copysignf(a < 0.625f ? near : far, x);
})"},
      {"erf", {"exp2"}, R"(f32 tw_erf_f32(f32 x) {
  const f32 a = __builtin_fabsf(x), s = a * a, t = (4 < a ? 4 : a) - 1;
  const f32 near = a + a * (0.12837917f + s * (-0.3761263f + s * (0.11283618f +
      s * (-0.026855126f + s * (0.005190734f + s * (-0.00080307614f + s * 7.920368e-05f))))));
  const f32 far = 1 - tw_exp2_f32(-2.6684167f + t * (-3.8072214f + t * (-1.2164017f +
      t * (-0.059698768f + t * (0.0139460135f + t * (-0.0023766863f + t * 0.0001954663f))))));
  return __builtin_copysignf(a < 1 ? near : far, x);
})"}};
  return all;
}

}  // namespace

const VectorMath* VectorMath::named(std::string_view name) {
  const auto found = std::ranges::find(functions(), name, &VectorMath::name);
  return found == functions().end() ? nullptr : &*found;
}

}  // namespace tw
