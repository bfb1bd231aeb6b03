#include "emit/c_vectors.h"

#include <functional>

#include "emit/format.h"
#include "support/text.h"

namespace tw {
namespace {

std::string shuffle(std::string_view mask, std::string_view a, std::string_view b, int lanes,
                    const std::function<int(int)>& source) {
  std::string call = fmt::format("tw_shuffle({}, {}, {}", mask, a, b);
  for (int lane = 0; lane < lanes; ++lane) call += cat(", ", source(lane));
  return call + ')';
}

}  // namespace

const char* const kShuffleMacro = R"(#ifdef __clang__
#define tw_shuffle(Mask, a, b, ...) __builtin_shufflevector(a, b, __VA_ARGS__)
#else
#define tw_shuffle(Mask, a, b, ...) __builtin_shuffle(a, b, (Mask){__VA_ARGS__})
#endif)";

/// Each round pairs rows that are `apart`. The first two interleave within groups of four lanes,
/// which transposes those squares, and the others exchange whole squares: all are one instruction.
std::string transposition(int lanes) {
  std::string text;
  for (int i = 0; i < lanes; ++i)
    text += fmt::format("  V r{0} = *(const V*)((const char*)from + {0} * from_pitch);\n", i);
  for (int round = 0; 1 << round < lanes; ++round) {
    const int apart = round < 2 ? 2 >> round : 1 << round;
    const auto half = [&](int i, int upper) {
      return shuffle("V", cat('r', i), cat('r', i + apart), lanes, [&](int lane) {
        return round < 2 ? lane % 2 * lanes + lane / 4 * 4 + lane % 4 / 2 + upper * 2
                         : lane / apart % 2 * lanes + (lane & ~apart) + upper * apart;
      });
    };
    for (int i = 0; i < lanes; ++i) {
      if ((i & apart) != 0) continue;
      text += fmt::format("  {{ const V low = {}; r{} = {}; r{} = low; }}\n", half(i, 0), i + apart,
                          half(i, 1), i);
    }
  }
  for (int i = 0; i < lanes; ++i)
    text += fmt::format("  *(V*)((char*)to + {0} * to_pitch) = r{0};\n", i);
  return text;
}

std::string lanes_combined(BinaryOp op, int lanes, const std::string& mask) {
  const std::string combine =
      op == BinaryOp::Add
          ? "x += y;"
          : fmt::format("const Mask m = (Mask)(x {} y); x = (V)((m & (Mask)x) | (~m & (Mask)y));",
                        op == BinaryOp::Min ? '<' : '>');
  std::string text = cat("  typedef ", mask, " Mask;\n");
  for (int apart = lanes / 2; apart > 0; apart /= 2) {
    text += fmt::format("  {{ const V y = {}; {} }}\n",
                        shuffle("Mask", "x", "x", lanes, [&](int lane) { return lane ^ apart; }),
                        combine);
  }
  return text + "  return x[0];\n";
}

std::string vector_widening(Type from, const std::string& scalar) {
  const std::string by_lanes = fmt::format(R"(  V y;
  for (int lane = 0; lane < {}; ++lane) y[lane] = {}(x[lane]);
  return y;
)",
                                           from.lanes, scalar);
  if (from.lanes < 8) return by_lanes;
  // C compilers take several instructions for what is one.
  const bool is_half = from.element == DType::F16;
  return fmt::format(R"(#ifdef {feature}
  u32x{lanes} y;
  __asm__("{widen} %1, %0" : "=v"(y) : "v"(x));
  return (V){result};
#else
{by_lanes}#endif
)",
                     "feature"_a = from.lanes == 8 ? "__AVX2__" : "__AVX512F__",
                     "lanes"_a = from.lanes, "widen"_a = is_half ? "vcvtph2ps" : "vpmovzxwd",
                     "result"_a = is_half ? "y" : "(y << 16)", "by_lanes"_a = by_lanes);
}

}  // namespace tw
