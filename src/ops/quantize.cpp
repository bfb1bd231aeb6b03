/// From plain weights to quantized ones, and back.

#include <algorithm>
#include <cmath>
#include <limits>

#include "ops/copies.h"
#include "ops/weight_reader.h"
#include "support/integer.h"

namespace tilewright::ops {
namespace {

Tensor stacked(const Tensor& t) { return t.rank == 2 ? with_axis(t, 0) : t; }

Buffer any_stack(Builder& b, const std::string& name, DType dtype) {
  return strided(b, name, dtype, {b.size("experts"), b.size("rows"), b.size("columns")});
}

/// A kernel with an iteration for each element of a stack.
void for_each_element(Builder& b, const Buffer& stack,
                      const std::function<void(const Value&, const Value&, const Value&)>& body) {
  constexpr int kRows = 8, kColumns = 32;
  const Values shape = stack.shape();
  b.kernel({ceildiv(shape[2], kColumns), ceildiv(shape[1], kRows), shape[0]}, kRows * kColumns,
           [&](const Value& column, const Value& row, const Value& expert) {
             b.parallel({kRows, kColumns}, [&](const Value& i, const Value& j) {
               const Value down = row * kRows + i, across = column * kColumns + j;
               b.when(down < shape[1] && across < shape[2], [&] { body(expert, down, across); });
             });
           });
}

/// The greatest magnitude in each block of a stack, or NaN.
struct Greatest {
  DType dtype;

  auto operator<=>(const Greatest&) const = default;

  Function write() const {
    Builder b("greatest");
    const Buffer X = any_stack(b, "X", dtype), Tops = any_stack(b, "Tops", DType::Float32);
    const Value height = b.scalar("height", DType::Int32), width = b.scalar("width", DType::Int32);
    for_each_element(b, Tops, [&](const Value& expert, const Value& i, const Value& j) {
      const Element top = b.variable("top", DType::Float32);
      b.serial(height, [&](const Value& row) {
        b.serial(width, [&](const Value& column) {
          const Value size = abs(X(expert, i * height + row, j * width + column));
          top = select(isnan(size) || size > top, size, top);
        });
      });
      Tops(expert, i, j) = top;
    });
    return b.finish();
  }
};

Tensor greatest(Call& call, Tensor stack, ScaleBlock block) {
  // One axis at a time, for more threads.
  for (const auto& [axis, side] : {std::pair(2, block.columns), {1, block.rows}}) {
    if (side == 1) continue;
    Shape shape = shape_of(stack), sides{1, 1, 1};
    sides[axis] = side == ScaleBlock::kAll ? shape[axis] : side;
    shape[axis] = side == ScaleBlock::kAll ? 1 : tw::ceil_div(shape[axis], side);
    const Tensor tops = call.temporary(tw::DType::F32, shape);
    call.run(Greatest{published(stack.dtype)}, stack, tops, sides[1], sides[2]);
    stack = tops;
  }
  return stack;
}

double largest_of(DType dtype) {
  if (dtype == DType::Float16) return 65504;
  return dtype == DType::BFloat16 ? 0x1.FEp127 : std::numeric_limits<float>::max();
}

struct Quantize {
  DType dtype, codes, scales;
  WeightFormat format;
  ScaleBlock block;

  auto operator<=>(const Quantize&) const = default;

  Function write() const {
    Builder b("quantize");
    const Buffer W = any_stack(b, "W", dtype), Tops = any_stack(b, "Tops", DType::Float32);
    const Buffer Codes = any_stack(b, "Codes", codes), Scales = any_stack(b, "Scales", scales);
    const Buffer Top = any_stack(b, "Top", DType::Float32);
    const Buffer Global = any_stack(b, "Global", DType::Float32);
    const bool has_global = format == WeightFormat::NvFp4, is_turned = is_interleaved(format);

    if (has_global) {
      for_each_element(b, Global, [&](const Value& expert, const Value& i, const Value& j) {
        Global(expert, i, j) =
            Top(expert, i, j) / (largest_code(format) * largest_code(WeightFormat::Fp8));
      });
    }
    for_each_element(b, Scales, [&](const Value& expert, const Value& i, const Value& j) {
      const Value top = Tops.at(joined({expert}, in_order(is_turned, i, j)));
      Scales(expert, i, j) = scale_for(has_global ? quotient(top, Global(expert, 0, 0)) : top);
    });
    for_each_element(b, Codes, [&](const Value& expert, const Value& row, const Value& place) {
      const auto code = [&](const Value& k) {
        const auto along = [](const Value& index, int side) {
          return side == ScaleBlock::kAll ? 0 : index / side;
        };
        const Values at = in_order(is_turned, along(row, block.rows), along(k, block.columns));
        const Value scale = decoded_scale(Scales.at(joined({expert}, at)));
        return encoded(
            format, quotient(W(expert, row, k), has_global ? scale * Global(expert, 0, 0) : scale));
      };
      if (!has_four_bits(format)) return Codes(expert, row, place) = code(place);
      Value bits = 0U;
      for (int i = 0; i < (is_turned ? 8 : 2); ++i)
        bits = bits | code(is_turned ? interleaved_at(place, i) : place * 2 + i) << 4U * i;
      Codes(expert, row, place) = cast(codes, bits);
    });
    return b.finish();
  }

  static Value quotient(const Value& x, const Value& scale) {
    return select(scale > 0, cast(DType::Float32, x) / scale, 0);
  }

  /// For a block whose greatest magnitude is `top`.
  Value scale_for(const Value& top) const {
    const double largest = largest_code(format);
    if (is_mx(format)) {  // The specification's: the largest code gets the exponent of `top`.
      const Value exponent = reinterpret(DType::Int32, top) >> 23;
      return select(isfinite(top), max(exponent - std::ilogb(largest), 0), 255);
    }
    if (format == WeightFormat::NvFp4) return top / largest;
    // A scale that was rounded up must not take the largest weight to infinity.
    const Value most = cast(DType::Float32, largest_of(dtype)) * (0.99 / largest);
    return select(isfinite(top), min(top / largest, most), top);
  }
};

void require_block(WeightFormat format, ScaleBlock block, int64_t depth) {
  const int microblock = microblock_of(format);
  const auto refuse_group = [&](const auto& allowed) {
    refuse("'group' must be ", allowed, " for ", name_of(format));
  };
  if (microblock > 0) {
    if (block != ScaleBlock{1, microblock}) refuse_group(microblock);
    if (depth % microblock == 0) return;
    refuse("'weight' has ", depth, " columns, but ", name_of(format), " needs a multiple of ",
           microblock);
  }
  if (!is_interleaved(format)) {
    if (block.rows == 1 && block.columns != ScaleBlock::kAll)
      refuse_group("'tensor', 'row' or 'block'");
  } else if (block.rows != 1 || std::ranges::count(std::array{32, 64, 128}, block.columns) == 0) {
    refuse_group("32, 64 or 128");
  }
}

/// The next result, as a stack of this shape. The caller's may differ in axes of length 1, in how
/// a row is cut up, and in what it calls a byte; a Weight has checked that.
Tensor result_as(Call& call, Caller& caller, int number, std::string_view name, tw::DType dtype,
                 const Shape& shape, const Shape& stack) {
  const std::optional<Tensor>& given = caller.results.at(number);
  const bool is_bits = given && (given->dtype == tw::DType::U8 || dtype == tw::DType::U8);
  Tensor t = call.result(is_bits ? given->dtype : dtype, given ? shape_of(*given) : shape, name);
  t.dtype = dtype;
  if (!t.is_dense() || tw::product(shape_of(t)) != tw::product(stack))
    refuse('\'', name, "' must be dense, and have shape ", shown(shape));
  t.rank = 3;
  std::ranges::copy(stack, t.shape.begin());
  t.strides = {stack[1] * stack[2], stack[2], 1};
  return t;
}

struct Dequantize {
  WeightForm form;
  DType dtype;

  auto operator<=>(const Dequantize&) const = default;

  Function write() const {
    constexpr int kRows = 32, kDepth = 512;
    Builder b("dequantize");
    const Value experts = b.size("experts"), n = b.size("N"), k = b.size("K");
    const WeightReader weight(b, form, "W", experts, n, k);
    const Buffer Out = strided(b, "Out", dtype, {experts, n, k});
    b.kernel({ceildiv(k, kDepth), ceildiv(n, kRows), experts}, 256,
             [&](const Value& step, const Value& band, const Value& expert) {
               weight.decode({expert, band * kRows, step, kRows, kDepth},
                             [&](const Value& row, const Value& term, const Value& x) {
                               Out(expert, band * kRows + row, step * kDepth + term) = x;
                             });
             });
    return b.finish();
  }
};

void expand_into(Call& call, const Weight& weight, const Tensor& out) {
  if (out.empty()) return;
  const WeightOperand w(call, weight, tw::DType::F32);
  call.run(Dequantize{w.form, published(out.dtype)}, w.codes, w.scales, w.row_scales, stacked(out));
}

}  // namespace

void quantize(Caller& caller, const Tensor& weight, WeightFormat format, ScaleBlock block) {
  using enum tw::DType;
  const Weight plain("weight", weight);
  require_block(format, block, extent(weight, -1));
  Call call(caller, plain.among({}));
  const Tensor w = with_dense_rows(call, stacked(weight));
  const int64_t experts = extent(w, 0), n = extent(w, 1), k = extent(w, 2);
  const Tensor tops = greatest(call, w, block);

  // A result lacks the axes of length 1 that are not the weight's own, or the scales'.
  int made = 0;
  const auto result = [&](std::string_view name, tw::DType dtype, const Shape& stack, int axes) {
    const Shape shape(stack.begin() + 3 - weight.rank, stack.begin() + 1 + axes);
    return result_as(call, caller, made++, name, dtype, shape, stack);
  };
  Tensor codes, scales;
  if (is_interleaved(format)) {
    const int64_t runs = tw::ceil_div(k, kRun);
    codes = result("codes", I32, {experts, n, runs * kWordsInRun}, 2);
    scales = result("scales", weight.dtype, {experts, runs * kRun / block.columns, n}, 2);
  } else {
    const tw::DType byte = format == WeightFormat::Int8 ? I8 : E4M3;
    codes = has_four_bits(format) ? result("codes", U8, {experts, n, k / 2}, 2)
                                  : result("codes", byte, {experts, n, k}, 2);
    scales = result("scales",
                    is_mx(format)                   ? U8
                    : format == WeightFormat::NvFp4 ? E4M3
                                                    : F32,
                    shape_of(tops),
                    block.columns != ScaleBlock::kAll ? 2
                    : block.rows != ScaleBlock::kAll  ? 1
                                                      : 0);
  }
  std::optional<Tensor> top, global;
  if (format == WeightFormat::NvFp4) {
    top = greatest(call, tops, ScaleBlock());
    global = result("global_scale", F32, {experts, 1, 1}, 0);
  }
  call.run(
      Quantize{published(w.dtype), published(codes.dtype), published(scales.dtype), format, block},
      w, tops, codes, scales, top, global);
}

Tensor expanded(Call& call, const Weight& weight, tw::DType dtype) {
  if (!weight.format_) return weight.codes_;
  const Tensor out = call.temporary(dtype, weight.shape(), kLineBytes);
  expand_into(call, weight, out);
  return out;
}

void dequantize(Caller& caller, const Weight& weight, tw::DType dtype) {
  Call call(caller, weight.among({}));
  const Tensor out = call.result(dtype, weight.shape());
  require_dtype("out", out, kFloats);
  require_writable("out", out);
  expand_into(call, weight, out);
}

}  // namespace tilewright::ops
