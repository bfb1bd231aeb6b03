#include "support/sha256.h"

#include <array>
#include <bit>
#include <cmath>
#include <cstdint>

namespace tw {
namespace {

using State = std::array<uint32_t, 8>;

/// The standard's constants: the first 32 bits after the point of a root of each prime in turn.
template <size_t N, class Root>
std::array<uint32_t, N> root_fractions(Root root) {
  std::array<uint32_t, N> result{};
  for (size_t found = 0, n = 2; found < N; ++n) {
    size_t divisor = 2;
    while (n % divisor != 0) ++divisor;
    if (divisor < n) continue;
    const double value = root(static_cast<double>(n));
    result[found++] = static_cast<uint32_t>((value - std::floor(value)) * 0x1p32);
  }
  return result;
}

void absorb(State& state, std::string_view block) {
  using std::rotr;
  static const auto kRounds = root_fractions<64>([](double x) { return std::cbrt(x); });
  std::array<uint32_t, 64> w{};
  for (size_t i = 0; i < 64; ++i) w[i / 4] = w[i / 4] << 8 | static_cast<uint8_t>(block[i]);
  for (size_t i = 16; i < 64; ++i) {
    w[i] = w[i - 16] + (rotr(w[i - 15], 7) ^ rotr(w[i - 15], 18) ^ w[i - 15] >> 3) + w[i - 7] +
           (rotr(w[i - 2], 17) ^ rotr(w[i - 2], 19) ^ w[i - 2] >> 10);
  }
  State s = state;
  for (size_t i = 0; i < 64; ++i) {
    const auto [a, b, c, d, e, f, g, h] = s;
    const uint32_t t =
        h + (rotr(e, 6) ^ rotr(e, 11) ^ rotr(e, 25)) + ((e & f) ^ (~e & g)) + kRounds[i] + w[i];
    const uint32_t u = (rotr(a, 2) ^ rotr(a, 13) ^ rotr(a, 22)) + ((a & b) ^ (a & c) ^ (b & c));
    s = {t + u, a, b, c, d + t, e, f, g};
  }
  for (size_t i = 0; i < state.size(); ++i) state[i] += s[i];
}

}  // namespace

std::string sha256(std::string_view data) {
  std::string padded(data);
  padded += '\x80';
  padded.append((120 - padded.size() % 64) % 64, '\0');
  for (int shift = 56; shift >= 0; shift -= 8) {
    padded += static_cast<char>(uint64_t{data.size()} * 8 >> shift);
  }
  State state = root_fractions<8>([](double x) { return std::sqrt(x); });
  for (size_t at = 0; at < padded.size(); at += 64) absorb(state, {&padded[at], 64});

  std::string digits;
  for (const uint32_t word : state) {
    for (int shift = 28; shift >= 0; shift -= 4) digits += "0123456789abcdef"[word >> shift & 15];
  }
  return digits;
}

}  // namespace tw
