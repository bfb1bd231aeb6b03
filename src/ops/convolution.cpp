/// Convolution, as the product of a matrix of patches that is never stored and one of filters.

#include <algorithm>
#include <bit>

#include "ops/copies.h"
#include "ops/epilogue.h"
#include "support/integer.h"

namespace tilewright::ops {
namespace {

/// How a filter moves down an image, or across it.
struct Axis {
  int size, taps, stride, padding, dilation;

  auto operator<=>(const Axis&) const = default;

  int steps() const {
    const int64_t room = size + int64_t{2} * padding - int64_t{dilation} * (taps - 1) - 1;
    return static_cast<int>(std::clamp<int64_t>(tw::floor_div(room, stride) + 1, 0, INT32_MAX));
  }
  bool keeps_size() const { return stride == 1 && steps() == size; }
  Value place(const Value& step, const Value& tap) const {
    return step * stride + tap * dilation - padding;
  }
  Value sees(const Value& step, const Value& tap) const {
    return place(step, tap) >= 0 && place(step, tap) < size;
  }
};

struct Convolution {
  Axis down, across;
  int channels, filters;
  /// The image keeps its size. A tap then reads a run of pixels as a plain tile, and those that
  /// have come from over an edge are cleared.
  bool shifts;
  EpilogueForm epilogue;
  GemmTiling tiling;

  auto operator<=>(const Convolution&) const = default;

  int taps() const { return down.taps * across.taps; }

  Function write() const {
    Builder b("conv2d");
    const Value pixels = b.size("pixels");
    Product product = shifts ? shifting(b, pixels) : gathering(b, pixels);
    product.store = epilogue.declare(b, {pixels, filters});
    write_product(b, product, tiling);
    return b.finish();
  }

  Product gathering(Builder& b, const Value& pixels) const {
    const DType dtype = epilogue.dtype;
    const Buffer X = b.tensor("X", dtype, {b.size("batch"), down.size, across.size, channels});
    const Buffer W = b.tensor("W", dtype, {filters, taps() * channels});
    const auto patches = [=, this, &b](const Piece& piece) {
      const Buffer x = b.shared("x", dtype, {piece.extent, piece.depth});
      const int area = down.steps() * across.steps();
      b.parallel(x.shape(), [&](const Value& i, const Value& j) {
        const Value pixel = piece.first + i, term = piece.first_term() + j, tap = term / channels;
        const Value row = down.place(pixel % area / across.steps(), tap / across.taps);
        const Value column = across.place(pixel % across.steps(), tap % across.taps);
        x(i, j) =
            select(tap < taps(), X(pixel / area, row, column, term % channels), cast(dtype, 0));
      });
      return x;
    };
    return {1, pixels, filters, taps() * channels, {patches}, Factor::of(b, W, "w", false), {}};
  }

  Product shifting(Builder& b, const Value& pixels) const {
    const DType dtype = epilogue.dtype;
    const Buffer X = b.tensor("X", dtype, {pixels, channels});
    const Buffer W = b.tensor("W", dtype, {filters, taps(), channels});
    const auto patches = [=, this, &b](const Piece& piece) {
      const Value tap = piece.step % taps(), below = tap / across.taps, beside = tap % across.taps;
      const Value first =
          piece.first + down.place(0, below) * across.size + across.place(0, beside);
      const Buffer x = b.shared("x", dtype, {piece.extent, piece.depth});
      b.copy(X(first, piece.step / taps() * piece.depth), x);
      if (taps() == 1) return x;
      const Buffer seen = b.fragment("seen", dtype, x.shape());
      b.copy(x, seen);
      b.parallel(x.shape(), [&](const Value& i, const Value& j) {
        const Value pixel = piece.first + i;
        const Value is_inside = down.sees(pixel / across.size % down.size, below) &&
                                across.sees(pixel % across.size, beside);
        seen(i, j) = select(is_inside, seen(i, j), cast(dtype, 0));
      });
      return seen;
    };
    const auto weights = [=, this, &b](const Piece& piece) {
      const Buffer w = b.shared("w", dtype, {piece.extent, piece.depth});
      const Value channel = piece.step / taps() * piece.depth;
      b.copy(W.slice({{piece.first, piece.first + piece.extent},
                      piece.step % taps(),
                      {channel, channel + piece.depth}}),
             w);
      return w;
    };
    const int terms = taps() * static_cast<int>(tw::round_up(channels, tiling.k));
    return {1, pixels, filters, terms, {patches}, {weights}, {}};
  }
};

GemmTiling tiling_for(const Processor& processor, bool shifts, const Tensor& result) {
  const int64_t filters = extent(result, 1);
  const auto columns = [&](uint64_t most) {
    return static_cast<int>(std::clamp<uint64_t>(std::bit_ceil<uint64_t>(filters), 16, most));
  };
  if (!processor.gpu) return {192, columns(256), 256};
  if (bytes(result.dtype) == 4) return {64, columns(64), 32, 3};
  const int64_t waves =
      tw::ceil_div(extent(result, 0), 128) * tw::ceil_div(filters, 128) / processor.units;
  if (shifts && waves >= 4)
    return filters % 256 == 0 ? GemmTiling{128, 256, 64, 4, 256}
                              : GemmTiling{256, columns(128), 64, 4, 256};
  const int rows = waves > 0 ? 128 : 64;
  return {rows, columns(128), 64, shifts ? 4 : 3, 2 * rows};
}

void require_from(std::string_view name, const std::array<int, 2>& pair, int least) {
  if (std::ranges::min(pair) >= least) return;
  refuse('\'', name, "' is ", pair[0] == pair[1] ? tw::cat(pair[0]) : shown({pair[0], pair[1]}),
         ", but must be one or two ints from ", least, " up");
}

}  // namespace

void conv2d(Caller& caller, const Tensor& x, const Tensor& weight, const Sweep& sweep,
            const Extras& extras) {
  require_dtype("x", x, kFloats);
  require_shape("x", x, {kAny, kAny, kAny, kAny});
  require("weight", weight, {kAny, kAny, kAny, extent(x, 3)}, x.dtype);
  require_from("stride", sweep.stride, 1);
  require_from("padding", sweep.padding, 0);
  require_from("dilation", sweep.dilation, 1);
  const auto axis = [&](int n) {
    return Axis{compiled_size("x", x, n + 1), compiled_size("weight", weight, n + 1),
                sweep.stride[n], sweep.padding[n], sweep.dilation[n]};
  };
  const Axis down = axis(0), across = axis(1);
  const int channels = compiled_size("x", x, 3), filters = compiled_size("weight", weight, 0);
  if (std::min({down.steps(), across.steps(), channels, down.taps, across.taps}) < 1) {
    refuse("'weight' has shape ", shown(shape_of(weight)),
           ", but a filter must have elements, and fit in the padded ", down.size, " x ",
           across.size, " image");
  }

  Call call(caller, {{"x", x},
                     {"weight", weight},
                     {"bias", extras.bias},
                     {"residual", extras.residual, Call::Input::MayBeResult}});
  const Destination to =
      rows_with(call, extras, x.dtype, {extent(x, 0), down.steps(), across.steps(), filters});
  if (to.c.empty()) return;
  const bool shifts = down.keeps_size() && across.keeps_size() && call.processor().has_wgmma() &&
                      bytes(x.dtype) == 2 && channels % 32 == 0;
  const GemmTiling tiling = tiling_for(call.processor(), shifts, to.c);
  const Tensor image = dense(call, x);
  const Tensor matrix = merged(call, dense(call, weight), 1, shifts ? 3 : 4);
  call.run(Convolution{down, across, channels, filters, shifts, to.form, tiling},
           shifts ? as_matrix(call, image) : image, matrix, to.bias, to.residual, to.c);
}

}  // namespace tilewright::ops
