/// Weights of four bits: how they are made, and multiplied. docs/weights.md gives their layout.

#include <algorithm>
#include <bit>
#include <limits>

#include "ops/copies.h"
#include "ops/dense_product.h"
#include "ops/weights.h"
#include "support/integer.h"

namespace tilewright::ops {
namespace {

constexpr int kRun = 128, kWordsInRun = 16;
constexpr std::array kGroups{32, 64, 128};

/// Where weight k of a row is. A thread of a matrix instruction finds its own side by side.
Value word_of(const Value& k) { return k / kRun * kWordsInRun + k % 8 / 2 * 4 + k % kRun / 32; }

Value encode(const Value& x, WeightFormat format) {
  const auto word = [](const Value& value) { return cast(DType::UInt32, value); };
  if (format == WeightFormat::Int4) return word(min(max(nearbyint(x), -8), 7) + 8);
  Value code = word(x < 0) * 8U;
  for (const double midpoint : {0.25, 0.75, 1.25, 1.75, 2.5, 3.5, 5.0})
    code = code + word(abs(x) > midpoint);
  return code;
}

/// Weight k, from its word. It and its neighbour are made in the two halves of one word.
Value decode(const Value& word, const Value& k, WeightFormat format, DType dtype) {
  const bool is_half = dtype == DType::Float16;
  const DType narrow = is_half ? DType::Float16 : DType::BFloat16;
  const auto own_half = [&](const Value& pair) {
    return reinterpret(narrow, cast(DType::UInt16, pair >> cast(DType::UInt32, k % 2 * 16)));
  };
  const Value pair = word >> cast(DType::UInt32, k % 32 / 8 * 4);
  if (format == WeightFormat::Int4) {  // As the last bits of a number in which they count ones.
    return own_half((pair & 0x000F000FU) | (is_half ? 0x64006400U : 0x43004300U)) -
           cast(narrow, is_half ? 1032 : 136);
  }
  // As the sign, the least bits of the exponent, and the first of the fraction.
  return own_half((pair & 0x00080008U) << 12U | (pair & 0x00070007U) << (is_half ? 9U : 6U)) *
         cast(narrow, is_half ? 0x1p14 : 0x1p126);
}

double largest_of(DType dtype) {
  if (dtype == DType::Float16) return 65504;
  return dtype == DType::BFloat16 ? 0x1.FEp127 : std::numeric_limits<float>::max();
}

struct Quantize {
  DType dtype;
  WeightFormat format;
  int group;

  auto operator<=>(const Quantize&) const = default;

  Function write() const {
    constexpr int kRows = 32;
    const int groups = kRun / group;
    Builder b("quantize");
    const Value n = b.size("N"), k = b.size("K"), runs = ceildiv(k, kRun);
    const Buffer W = strided(b, "W", dtype, {n, k});
    const Buffer Codes = strided(b, "Codes", DType::Int32, {n, runs * kWordsInRun});
    const Buffer Scales = strided(b, "Scales", dtype, {runs * groups, n});

    b.kernel({runs, ceildiv(n, kRows)}, 128, [&](const Value& run, const Value& block) {
      const Buffer w = b.shared("w", DType::Float32, {kRows, kRun});
      const Buffer scales = b.shared("scales", dtype, {kRows, groups});
      b.copy(W(block * kRows, run * kRun), w);
      b.parallel({kRows, groups}, [&](const Value& i, const Value& g) {
        scales(i, g) = scale_of(b, w, i, g);
        Scales(run * groups + g, block * kRows + i) = scales(i, g);
      });
      b.parallel({kRows, 4, 4}, [&](const Value& i, const Value& pair, const Value& quarter) {
        const Value first = quarter * 32 + pair * 2;
        const Value scale = cast(DType::Float32, scales(i, quarter * 32 / group));
        Value word = 0U;
        for (int nibble = 0; nibble < 8; ++nibble) {
          const Value x = w(i, first + nibble % 4 * 8 + nibble / 4);
          word = word | encode(select(scale > 0, x / scale, 0), format) << 4U * nibble;
        }
        Codes(block * kRows + i, run * kWordsInRun + word_of(first)) =
            reinterpret(DType::Int32, word);
      });
    });
    return b.finish();
  }

  Value scale_of(Builder& b, const Buffer& w, const Value& i, const Value& g) const {
    const int largest_code = format == WeightFormat::Int4 ? 7 : 6;
    const Element top = b.variable("top", DType::Float32);
    b.serial(group, [&](const Value& k) {
      const Value size = abs(w(i, g * group + k));
      top = select(isnan(size) || size > top, size, top);
    });
    // A scale that was rounded up must not take the largest weight to infinity.
    const Value most = cast(DType::Float32, largest_of(dtype)) * (0.99 / largest_code);
    return select(isfinite(top), min(top / largest_code, most), top);
  }
};

struct Dequantize {
  DType dtype;
  WeightFormat format;
  int group;

  auto operator<=>(const Dequantize&) const = default;

  Function write() const {
    Builder b("dequantize");
    const Value n = b.size("N"), k = b.size("K");
    const Buffer Codes = b.tensor("Codes", DType::Int32, {n, b.size("words")});
    const Buffer Scales = b.tensor("Scales", dtype, {b.size("groups"), n});
    const Buffer W = strided(b, "W", dtype, {n, k});
    b.kernel({ceildiv(k, kRun), n}, kRun, [&](const Value& run, const Value& row) {
      b.parallel({kRun}, [&](const Value& i) {
        const Value term = run * kRun + i;
        const Value word = reinterpret(DType::UInt32, Codes(row, word_of(term)));
        W(row, term) = decode(word, term, format, dtype) * Scales(term / group, row);
      });
    });
    return b.finish();
  }
};

struct QuantizedLinear {
  WeightFormat format;
  int group;
  EpilogueForm epilogue;
  GemmTiling tiling;

  auto operator<=>(const QuantizedLinear&) const = default;

  Function write() const {
    const DType dtype = epilogue.dtype;
    Builder b("quantized_linear");
    const Value m = b.size("M"), n = b.size("N"), k = b.size("K");
    const Factor rows = Storage().declare(b, "X", dtype, 1, m, k);
    const Buffer Codes = b.tensor("Codes", DType::Int32, {n, b.size("words")});
    const Buffer Scales = b.tensor("Scales", dtype, {b.size("groups"), n});
    const auto weights = [&](const Piece& piece) {
      const Buffer codes = b.shared("codes", DType::Int32, {piece.extent, piece.depth / 8});
      const Buffer scales = b.shared("scales", dtype, {piece.depth / group, piece.extent});
      const Buffer w = b.fragment("w", dtype, {piece.extent, piece.depth});
      b.copy(Codes(piece.first, piece.step * (piece.depth / 8)), codes);
      b.copy(Scales(piece.step * (piece.depth / group), piece.first), scales);
      b.parallel(w.shape(), [&](const Value& j, const Value& term) {
        const Value word = reinterpret(DType::UInt32, codes(j, word_of(term)));
        w(j, term) = decode(word, term, format, dtype) * scales(term / group, j);
      });
      return w;
    };
    write_product(b, {1, m, n, k, rows, {weights}, epilogue.declare(b, {m, n})}, tiling);
    return b.finish();
  }
};

/// The weights are decoded once for each tile of rows, so those are as tall as can be.
GemmTiling tiling_for(const Processor& processor, int64_t rows, int element) {
  const int64_t tallest = processor.has_wgmma() ? 256 : 64;
  const int m = static_cast<int>(std::bit_ceil<uint64_t>(std::clamp<int64_t>(rows, 16, tallest)));
  if (element == 4 || !processor.gpu) return {std::min(m, 64), 64, 128};
  if (!processor.has_wgmma()) return {m, 64, 128, 4};
  if (m <= 64) return {m, 64, 512 * 16 / m, m == 16 ? 3 : 4};
  return {m, 128, 128, m == 128 ? 5 : 3, 256};
}

}  // namespace

void quantize(Caller& caller, const Tensor& weight, WeightFormat format, int64_t group) {
  require_dtype("weight", weight, kFloats);
  require_shape("weight", weight, {kAny, kAny});
  if (std::ranges::count(kGroups, group) == 0)
    refuse("'group' is ", group, ", but must be 32, 64 or 128");
  const int64_t rows = extent(weight, 0), runs = tw::ceil_div(extent(weight, 1), kRun);
  Call call(caller, {{"weight", weight}});
  const Tensor codes = call.result(tw::DType::I32, {rows, runs * kWordsInRun}, "codes");
  const Tensor scales = call.result(weight.dtype, {runs * kRun / group, rows}, "scales");
  call.run(Quantize{published(weight.dtype), format, static_cast<int>(group)},
           with_dense_rows(call, weight), writable_matrix("codes", codes),
           writable_matrix("scales", scales));
}

int group_of(const FourBitWeight& weight) {
  const int64_t runs = tw::ceil_div(weight.depth, kRun);
  require("weight.codes", weight.codes, {kAny, runs * kWordsInRun}, tw::DType::I32);
  require_shape("weight.scales", weight.scales, {kAny, extent(weight.codes, 0)});
  for (const int group : kGroups) {
    if (extent(weight.scales, 0) * group == runs * kRun) return group;
  }
  refuse("'weight' has ", extent(weight.scales, 0), " scales for ", weight.depth, " columns");
}

void dequantize(Caller& caller, const FourBitWeight& weight) {
  const int group = group_of(weight);
  require_dtype("weight.scales", weight.scales, kFloats);
  Call call(caller, {{"codes", weight.codes}, {"scales", weight.scales}});
  const Tensor w = call.result(weight.scales.dtype, {extent(weight.codes, 0), weight.depth});
  call.run(Dequantize{published(w.dtype), weight.format, group}, dense(call, weight.codes),
           dense(call, weight.scales), writable_matrix("out", w));
}

void quantized_linear(Caller& caller, const Tensor& x, const FourBitWeight& weight,
                      const std::optional<Tensor>& bias) {
  require_rows("x", x, kFloats);
  const int group = group_of(weight);
  require_dtype("weight.scales", weight.scales, {&x.dtype, 1});
  Shape shape = shape_of(x);
  shape.back() = weight.depth;
  require_shape("x", x, shape);
  shape.back() = extent(weight.codes, 0);

  Call call(caller, {{"x", x}, {"codes", weight.codes}, {"scales", weight.scales}, {"bias", bias}});
  const Destination to = rows_with(call, {bias}, x.dtype, shape);
  if (to.c.empty()) return;
  const GemmTiling tiling = tiling_for(call.processor(), extent(to.c, 0), bytes(x.dtype));
  call.run(QuantizedLinear{weight.format, group, to.form, tiling},
           with_dense_rows(call, as_matrix(call, x)), dense(call, weight.codes),
           dense(call, weight.scales), to.bias, to.residual, to.c);
}

}  // namespace tilewright::ops
