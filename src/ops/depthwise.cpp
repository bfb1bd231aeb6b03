/// Convolutions in which each channel has one filter of its own. A thread takes a vector of
/// channels for a short run of pixels along a row, whose taps share their loads.

#include <algorithm>
#include <map>
#include <numeric>

#include "ops/convolution.h"
#include "ops/copies.h"
#include "ops/planned_product.h"
#include "support/integer.h"

namespace tilewright::ops {
namespace {

constexpr int kThreads = 128, kVector = 8, kPixels = 4;

/// A block's tile: so many runs, numbered through all rows of all images, by so many channels.
struct Strip {
  int rows, runs_in_row, channels;

  Strip(const Geometry& g, int rows, int pixels, int run)
      : rows(rows),
        runs_in_row(static_cast<int>(tw::ceil_div(pixels, run))),
        channels(std::gcd(static_cast<int>(tw::round_up(g.groups, 2 * kVector)), 64)) {}

  int runs() const { return kThreads * kVector / channels; }
  Values shape() const { return {runs(), channels}; }
  Value tiles(const Value& batch) const { return ceildiv(batch * (rows * runs_in_row), runs()); }

  /// The image, the row, and the number of the run within that.
  Values place(const Value& tile, const Value& i) const {
    const Value run = tile * runs() + i;
    return {run / runs_in_row / rows, run / runs_in_row % rows, run % runs_in_row};
  }

  std::vector<Buffer> zeros(Builder& b, int count) const {
    std::vector<Buffer> sums;
    while (std::ssize(sums) < count)
      b.fill(sums.emplace_back(b.fragment("sums", DType::Float32, shape())), 0);
    return sums;
  }
};

/// Reads each pixel of a row just once, by its distance from the first.
auto row_reader(const Buffer& X, const Value& image, const Value& row, const Value& first,
                const Value& channel) {
  return [=, known = std::map<int, Value>()](int distance) mutable {
    if (!known.contains(distance))
      known.emplace(distance,
                    cast(DType::Float32, padded(X, image, row, first + distance, channel)));
    return known.at(distance);
  };
}

/// The convolution itself; or, `backwards`, the gradient of its input.
struct Depthwise {
  Geometry g;
  bool backwards;
  EpilogueForm epilogue;

  auto operator<=>(const Depthwise&) const = default;

  int read(const Axis& axis) const { return backwards ? axis.steps() : axis.size; }
  int written(const Axis& axis) const { return backwards ? axis.size : axis.steps(); }
  int run() const {
    return backwards ? std::lcm(2, g.across.stride) * (g.across.stride <= 2 ? 2 : 1) : kPixels;
  }

  Function write() const {
    Builder b(backwards ? "depthwise_input_gradient" : "depthwise_conv2d");
    const Value batch = b.size("batch");
    const Buffer X =
        strided(b, "X", epilogue.dtype, {batch, read(g.down), read(g.across), g.groups});
    const Buffer W = b.tensor("W", epilogue.dtype, {g.groups, g.taps()});
    const Store store = epilogue.declare(b, {b.size("pixels"), g.groups});
    const Strip strip(g, written(g.down), written(g.across), run());

    const Values grid{ceildiv(g.groups, strip.channels), strip.tiles(batch)};
    b.kernel(grid, kThreads, [&](const Value& column, const Value& tile) {
      const Value first = column * strip.channels;
      const Buffer w = b.shared("w", DType::Float32, {g.taps(), strip.channels});
      b.parallel(w.shape(),
                 [&](const Value& tap, const Value& j) { w(tap, j) = W(first + j, tap); });
      const std::vector<Buffer> sums = strip.zeros(b, run());
      b.serial(g.down.taps, [&](const Value& below) {
        b.parallel(strip.shape(), [&](const Value& i, const Value& j) {
          const Values at = strip.place(tile, i);
          auto pixel =
              row_reader(X, at[0], row_for(at[1], below), at[2] * pixels_for_run(), first + j);
          for (int tap = 0; tap < g.across.taps; ++tap) {
            const Value weight = w(below * g.across.taps + tap, j);
            for (int p = 0; p < run(); ++p) {
              if (const auto from = distance_for(p, tap)) sums[p](i, j) += pixel(*from) * weight;
            }
          }
        });
      });
      for (int p = 0; p < run(); ++p) {
        b.parallel(strip.shape(), [&](const Value& i, const Value& j) {
          const Values at = strip.place(tile, i);
          const Value row = at[0] * strip.rows + at[1], pixel = at[2] * run() + p;
          b.when(pixel < written(g.across), [&] {
            store({0, row * written(g.across) + pixel, first + j}, sums[p](i, j));
          });
        });
      }
    });
    return b.finish();
  }

  /// What a row of the result reads for a row of taps. That is outside the image if there is none.
  Value row_for(const Value& row, const Value& tap) const {
    if (!backwards) return g.down.place(row, tap);
    const Value moved = row - g.down.place(0, tap);
    return select(moved % g.down.stride == 0, moved / g.down.stride, -1);
  }

  /// The same along a row, for a pixel of a run, from the place at which that run's reads begin.
  int pixels_for_run() const {
    return backwards ? run() / g.across.stride : run() * g.across.stride;
  }
  std::optional<int> distance_for(int pixel, int tap) const {
    const auto& [size, taps, stride, padding, dilation] = g.across;
    if (!backwards) return pixel * stride + tap * dilation - padding;
    const int moved = pixel + padding - tap * dilation;
    return moved % stride == 0 ? std::optional(moved / stride) : std::nullopt;
  }
};

/// The rows or columns of an image that a run of steps reads, each in a slot of a tile.
struct Slots {
  Axis axis;
  int run;

  int64_t reach() const {
    return int64_t{run - 1} * axis.stride + int64_t{axis.taps - 1} * axis.dilation + 1;
  }
  bool has_gaps() const { return reach() > run * axis.taps; }
  int count() const { return has_gaps() ? run * axis.taps : static_cast<int>(reach()); }

  template <class Index>
  Index of(const Index& step, const Index& tap) const {
    return has_gaps() ? step * axis.taps + tap : step * axis.stride + tap * axis.dilation;
  }
  Value place(const Value& first, const Value& slot) const {
    return has_gaps() ? axis.place(first + slot / axis.taps, slot % axis.taps)
                      : axis.place(first, 0) + slot;
  }
};

/// A CPU copies what a square of pixels reads into a tile, with its padding, so that the sums need
/// no tests.
struct CpuDepthwise {
  Axis down, across;  ///< Without their sizes, which each call gives.
  int side, channels;
  EpilogueForm epilogue;

  auto operator<=>(const CpuDepthwise&) const = default;

  Function write() const {
    Builder b("depthwise_conv2d");
    const Value batch = b.size("batch"), groups = b.size("groups");
    const Buffer X =
        strided(b, "X", epilogue.dtype, {batch, b.size("height"), b.size("width"), groups});
    const Buffer W = b.tensor("W", epilogue.dtype, {groups, down.taps * across.taps});
    const Store store = epilogue.declare(b, {b.size("pixels"), groups});
    const Value height = b.scalar("rows", DType::Int32), width = b.scalar("columns", DType::Int32);
    const Slots rows{down, side}, columns{across, side};

    const Values grid{ceildiv(groups, channels), ceildiv(height, side), batch};
    b.kernel(grid, 1, [&](const Value& slice, const Value& band, const Value& image) {
      const Value first = slice * channels, top = band * side;
      const Buffer w = b.shared("w", DType::Float32, {W.shape()[1], channels});
      const Buffer x = b.shared("x", DType::Float32, {rows.count(), columns.count(), channels});
      const Buffer sums = b.shared("sums", DType::Float32, {side, channels});
      b.parallel({channels, W.shape()[1]},
                 [&](const Value& j, const Value& tap) { w(tap, j) = W(first + j, tap); });
      b.serial(0, width, side, [&](const Value& left) {
        b.parallel(x.shape(), [&](const Value& row, const Value& column, const Value& j) {
          x(row, column, j) =
              X(image, rows.place(top, row), columns.place(left, column), first + j);
        });
        b.serial(min(height - top, side), [&](const Value& i) {
          add_up(b, x, w, i, sums);
          b.parallel({min(width - left, side), channels}, [&](const Value& p, const Value& j) {
            store({0, (image * height + top + i) * width + left + p, first + j}, sums(p, j));
          });
        });
      });
    });
    return b.finish();
  }

  /// Row `i` of the square. A small filter is one pass, and a larger one takes one for each row.
  void add_up(Builder& b, const Buffer& x, const Buffer& w, const Value& i,
              const Buffer& sums) const {
    const Slots rows{down, side}, columns{across, side};
    const bool is_small = down.taps * columns.count() <= 30;
    const int at_once = is_small ? down.taps : 1;
    if (!is_small) b.fill(sums, 0);
    b.serial(0, down.taps, at_once, [&](const Value& first) {
      b.parallel({channels / 16, 16}, [&](const Value& vector, const Value& lane) {
        const Value j = vector * 16 + lane;
        Values totals;
        for (int p = 0; p < side; ++p) totals.push_back(is_small ? Value(0.0) : sums(p, j));
        for (int below = 0; below < at_once; ++below) {
          Values pixels;
          for (int slot = 0; slot < columns.count(); ++slot)
            pixels.push_back(b.let("pixel", x(rows.of(i, first + below), slot, j)));
          for (int tap = 0; tap < across.taps; ++tap) {
            const Value weight = b.let("weight", w((first + below) * across.taps + tap, j));
            for (int p = 0; p < side; ++p)
              totals[p] = totals[p] + pixels[columns.of(p, tap)] * weight;
          }
        }
        for (int p = 0; p < side; ++p) sums(p, j) = totals[p];
      });
    });
  }
};

struct DepthwiseWeightGradient {
  Geometry g;
  DType dtype;

  auto operator<=>(const DepthwiseWeightGradient&) const = default;

  Strip strip() const { return {g, g.down.steps(), g.across.steps(), kPixels}; }

  Function write() const {
    Builder b("depthwise_weight_gradient");
    const Value batch = b.size("batch");
    const Buffer Grad =
        strided(b, "Grad", dtype, {batch, g.down.steps(), g.across.steps(), g.groups});
    const Buffer X = strided(b, "X", dtype, {batch, g.down.size, g.across.size, g.groups});
    const Buffer Out = strided(b, "Out", dtype, {g.groups, g.down.taps, g.across.taps, 1});
    const Buffer Parts = declare_partial_sums(b, g.down.taps, g.across.taps, g.groups);
    const Value parts = Parts.shape()[0];
    const Strip strip = this->strip();

    const Values grid{g.down.taps, ceildiv(g.groups, strip.channels), parts};
    b.kernel(grid, kThreads, [&](const Value& below, const Value& column, const Value& part) {
      const Value first = column * strip.channels;
      const std::vector<Buffer> sums = strip.zeros(b, g.across.taps);
      b.serial(part, strip.tiles(batch), max(parts, 1), [&](const Value& tile) {
        b.parallel(strip.shape(), [&](const Value& i, const Value& j) {
          const Values at = strip.place(tile, i);
          const Value step = at[2] * kPixels;
          auto grad = row_reader(Grad, at[0], at[1], step, first + j);
          auto pixel =
              row_reader(X, at[0], g.down.place(at[1], below), g.across.place(step, 0), first + j);
          for (int p = 0; p < kPixels; ++p) {
            for (int tap = 0; tap < g.across.taps; ++tap) {
              const Value term = grad(p) * pixel(p * g.across.stride + tap * g.across.dilation);
              sums[tap](i, j) += select(step + p < g.across.steps(), term, 0);
            }
          }
        });
      });
      const Buffer total = b.fragment("total", DType::Float32, {strip.channels});
      for (int tap = 0; tap < g.across.taps; ++tap) {
        b.reduce(Reduction::Sum, sums[tap], total, {.axis = 0});
        b.copy(total, Parts(part, below, tap, first));
      }
    });
    add_up_parts(b, Parts, [&](const Place& at, const Value& total) {
      Out(at.column, at.matrix, at.row, 0) = total;
    });
    return b.finish();
  }
};

void sweep(Call& call, const Depthwise& form, const Tensor& x, const Tensor& weight,
           const Destination& to) {
  call.run(form, with_dense_rows(call, x), merged(dense(call, weight), 1, 4).value(), to);
}

}  // namespace

bool is_depthwise(const Geometry& g) {
  constexpr int kLongestStride = 4, kWidestFilter = 15, kMostTaps = 160;
  return g.groups > 1 && g.channels == 1 && g.filters == 1 && g.across.stride <= kLongestStride &&
         g.across.taps <= kWidestFilter && g.taps() <= kMostTaps;
}

void convolve_depthwise(Call& call, const Geometry& g, const Tensor& x, const Tensor& weight,
                        const Destination& to) {
  if (call.processor().gpu) return sweep(call, {g, false, to.form}, x, weight, to);
  const auto least_waste = [](std::array<int, 2> tiles, int size, int overhead) {
    return std::ranges::min(tiles, {},
                            [&](int n) { return tw::ceil_div(size, n) * (n + overhead); });
  };
  CpuDepthwise form{g.down, g.across, least_waste({7, 8}, g.across.steps(), 1),
                    least_waste({48, 32}, g.groups, 0), to.form};
  form.down.size = form.across.size = 0;
  call.run(form, with_dense_rows(call, x), merged(dense(call, weight), 1, 4).value(), to,
           g.down.steps(), g.across.steps());
}

void depthwise_input_gradient(Call& call, const Geometry& g, const Tensor& grad,
                              const Tensor& weight, const Destination& to) {
  sweep(call, {g, true, to.form}, grad, weight, to);
}

void depthwise_weight_gradient(Call& call, const Geometry& g, const Tensor& grad, const Tensor& x,
                               const Tensor& out) {
  constexpr int64_t kBlocksOfSm = 4;
  const DepthwiseWeightGradient form{g, published(x.dtype)};
  const Strip strip = form.strip();
  const int64_t tiles = tw::ceil_div(extent(x, 0) * strip.rows * strip.runs_in_row, strip.runs());
  const int64_t wanted = tw::ceil_div(kBlocksOfSm * call.processor().units,
                                      g.down.taps * tw::ceil_div(g.groups, strip.channels));
  call.run(form, with_dense_rows(call, grad), with_dense_rows(call, x), out,
           make_partial_sums(call, std::clamp<int64_t>(tiles, 1, wanted),
                             {g.down.taps, g.across.taps, g.groups, 0, 0}));
}

}  // namespace tilewright::ops
