#include "emit/c_vectors.h"

#include <functional>

#include "support/text.h"

namespace tw {
namespace {

std::string shuffle(std::string_view mask, std::string_view a, std::string_view b, int lanes,
                    const std::function<int(int)>& source) {
  std::string call = cat("tw_shuffle(", mask, ", ", a, ", ", b);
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
  const auto row = [](int i) { return cat('r', i); };
  for (int i = 0; i < lanes; ++i)
    text += cat("  V ", row(i), " = *(const V*)((const u32*)from + ", i, " * from_pitch);\n");
  for (int round = 0; 1 << round < lanes; ++round) {
    const int apart = round < 2 ? 2 >> round : 1 << round;
    const auto half = [&](int i, int upper) {
      return shuffle("V", row(i), row(i + apart), lanes, [&](int lane) {
        return round < 2 ? lane % 2 * lanes + lane / 4 * 4 + lane % 4 / 2 + upper * 2
                         : lane / apart % 2 * lanes + (lane & ~apart) + upper * apart;
      });
    };
    for (int i = 0; i < lanes; ++i) {
      if ((i & apart) != 0) continue;
      text += cat("  { const V low = ", half(i, 0), "; ", row(i + apart), " = ", half(i, 1), "; ",
                  row(i), " = low; }\n");
    }
  }
  for (int i = 0; i < lanes; ++i)
    text += cat("  *(V*)((u32*)to + ", i, " * to_pitch) = ", row(i), ";\n");
  return text;
}

std::string lanes_combined(BinaryOp op, int lanes, const std::string& mask) {
  const std::string combine = op == BinaryOp::Add
                                  ? "x += y;"
                                  : cat("const Mask m = (Mask)(x ", op == BinaryOp::Min ? '<' : '>',
                                        " y); x = (V)((m & (Mask)x) | (~m & (Mask)y));");
  std::string text = cat("  typedef ", mask, " Mask;\n");
  for (int apart = lanes / 2; apart > 0; apart /= 2) {
    text += cat("  { const V y = ",
                shuffle("Mask", "x", "x", lanes, [&](int lane) { return lane ^ apart; }), "; ",
                combine, " }\n");
  }
  return text + "  return x[0];\n";
}

/// The second form does what the manual says of the instruction, on any processor.
std::string dot_of_pairs(int lanes) {
  return cat(R"(#ifdef __AVX512BF16__
  __asm__("vdpbf16ps %2, %1, %0" : "+v"(*(f32x)",
             lanes, R"(*)sums) : "v"(*(const u32*)pair + (V){0}), "v"(pairs));
#else
#define tw_flush(x) (__builtin_fabsf(x) < 0x1p-126f ? (x) * 0 : (x))
  for (int lane = 0; lane < )",
             lanes, R"(; ++lane) {
    for (int half = 1; half >= 0; --half) {
      const tw_word a = {(u32)pair[half] << 16}, b = {pairs[lane] >> 16 * half << 16};
      const f32 sum = __builtin_fmaf(tw_flush(a.value), tw_flush(b.value), tw_flush(sums[lane]));
      sums[lane] = tw_flush(sum);
    }
  }
#endif
)");
}

std::string vector_widening(Type from, const std::string& scalar) {
  const std::string by_lanes = cat("  V y;\n  for (int lane = 0; lane < ", from.lanes,
                                   "; ++lane) y[lane] = ", scalar, "(x[lane]);\n  return y;\n");
  if (from.lanes < 8) return by_lanes;
  // C compilers take several instructions for what is one.
  const bool is_half = from.element == DType::F16;
  return cat("#ifdef ", from.lanes == 8 ? "__AVX2__" : "__AVX512F__", "\n  u32x", from.lanes,
             " y;\n  __asm__(\"", is_half ? "vcvtph2ps" : "vpmovzxwd",
             " %1, %0\" : \"=v\"(y) : \"v\"(x));\n  return (V)", is_half ? "y" : "(y << 16)",
             ";\n#else\n", by_lanes, "#endif\n");
}

}  // namespace tw
