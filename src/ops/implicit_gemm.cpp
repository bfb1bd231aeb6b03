/// A convolution and its gradients as products, of which one operand is a matrix of patches that is
/// never stored. That has a row for each pixel, and a column for each tap and channel.

#include <algorithm>
#include <bit>
#include <numeric>

#include "ops/convolution.h"
#include "ops/copies.h"
#include "ops/cpu_product.h"
#include "ops/dense_product.h"
#include "ops/planned_product.h"
#include "support/integer.h"

namespace tilewright::ops {
namespace {

/// The columns of patches: so many for each tap, of which the first are a group's channels.
struct Columns {
  int channels, each;

  auto operator<=>(const Columns&) const = default;

  /// TMA takes the channels of one tap at a time, in runs of 16 to 64 that should be long. A run
  /// may end past the tensor's last channel, but not past that of a group.
  static Columns of(const Processor& processor, int groups, int channels, tw::DType dtype) {
    if (!processor.has_wgmma() || bytes(dtype) != 2 || groups > 1) return {channels, channels};
    int64_t run = 64;
    while (6 * tw::round_up(channels, run) > 7 * tw::round_up(channels, 16)) run /= 2;
    return {channels, static_cast<int>(tw::round_up(channels, run))};
  }

  /// Of a tile that stays within one tap; or 0 if those would be too shallow.
  int depth() const { return each % 16 == 0 ? std::gcd(each, 128) : 0; }
};

/// The pixels that one axis of patches visits, and where each of its taps then lies.
struct Reach {
  Value steps, taps;
  std::function<Value(const Value& step, const Value& tap)> place;

  static Reach of(const Axis& axis) {
    return {axis.steps(), axis.taps, std::bind_front(&Axis::place, axis)};
  }
};

struct Patches {
  Buffer X;
  Reach down, across;
  Value channels, each = channels;  ///< As in Columns.

  Values pixel_at(const Value& row) const {
    return {row / across.steps / down.steps, row / across.steps % down.steps, row % across.steps};
  }
  Value is_tap(const Value& column) const { return column / each < down.taps * across.taps; }
  Values tap_at(const Value& column) const {
    const Value tap = column / each, wide = max(across.taps, 1);
    return {tap / wide % max(down.taps, 1), tap % wide};
  }

  Buffer load(Builder& b, const Value& group, const Values& corner, const Values& shape) const {
    const Buffer x = b.shared("x", X.dtype(), shape);
    b.parallel(shape, [&](const Value& i, const Value& j) {
      const Value column = corner[1] + j;
      const Values pixel = pixel_at(corner[0] + i), tap = tap_at(column);
      const Value element =
          padded(X, pixel[0], down.place(pixel[1], tap[0]), across.place(pixel[2], tap[1]),
                 group * channels + column % each);
      x(i, j) = select(is_tap(column), element, cast(X.dtype(), 0));
    });
    return x;
  }
};

Buffer declare_images(Builder& b, const std::string& name, DType dtype, const Value& batch,
                      int height, int width, const Value& channels) {
  return strided(b, name, dtype, {batch, height, width, channels});
}

/// Each group is a matrix of the product, and has its own columns of the result.
Store in_groups(Builder& b, const Geometry& g, const Store& store) {
  return [=, &b](const Place& at, const Value& total) {
    b.when(at.column < g.filters, [&] {
      store({0, at.row, at.matrix * g.filters + at.column}, total);
    });
  };
}

struct Convolution {
  Geometry g;
  Columns columns;
  EpilogueForm epilogue;
  Tiles tiles;

  auto operator<=>(const Convolution&) const = default;

  Function write() const {
    Builder b("conv2d");
    const DType dtype = epilogue.dtype;
    const Value pixels = b.size("pixels");
    const Patches patches{declare_images(b, "X", dtype, b.size("batch"), g.down.size, g.across.size,
                                         g.groups * g.channels),
                          Reach::of(g.down), Reach::of(g.across), columns.channels, columns.each};
    const Buffer W = strided(b, "W", dtype, {g.groups * g.filters, g.taps(), g.channels});
    const Store store = epilogue.declare(b, {pixels, g.groups * g.filters});
    const auto left = [&](const Piece& p) {
      return patches.load(b, p.matrix, {p.first, p.first_term()}, {p.extent, p.depth});
    };
    const auto right = [&](const Piece& p) {
      const Buffer w = b.shared("w", dtype, {p.extent, p.depth});
      b.parallel(w.shape(), [&](const Value& i, const Value& j) {
        const Value column = p.first_term() + j;
        w(i, j) =
            W(p.matrix * g.filters + p.first + i, column / columns.each, column % columns.each);
      });
      return w;
    };
    const Store grouped = in_groups(b, g, store);
    tiles.write(b,
                {g.groups, pixels, g.filters, g.taps() * columns.each, {left}, {right}, grouped});
    return b.finish();
  }
};

/// An axis that each call gives.
struct GivenAxis {
  Axis axis;

  auto arguments() const {
    return Call::arguments(axis.steps(), axis.taps, axis.stride, axis.padding, axis.dilation);
  }

  static Reach declare(Builder& b) {
    const auto next = [&](const std::string& name) { return b.scalar(name, DType::Int32); };
    const Value steps = next("steps"), taps = next("taps"), stride = next("stride");
    const Value padding = next("padding"), dilation = next("dilation");
    return {max(steps, 1), taps, [=](const Value& step, const Value& tap) {
              return step * stride + tap * dilation - padding;
            }};
  }
};

/// A CPU finds the place of each run of terms that lie side by side, and copies it in vectors.
struct CpuConvolution {
  int run;
  /// Set for groups, and for runs so short that dividing would cost more than copying them.
  std::optional<Geometry> fixed;
  bool joins_taps;  ///< A run goes on through a row of taps, as the pixels have no gaps.
  EpilogueForm epilogue;
  tw::CpuTiles tiles{};

  auto operator<=>(const CpuConvolution&) const = default;

  Function write() const {
    Builder b("conv2d");
    const DType dtype = epilogue.dtype;
    const Value pixels = b.size("pixels"), groups = fixed ? fixed->groups : 1;
    const Value filters = fixed ? Value(fixed->filters) : b.size("filters");
    const Values row =
        joins_taps ? Values{b.size("length")} : Values{b.size("width"), b.size("channels")};
    const Buffer X = strided(b, "X", dtype, joined({b.size("batch"), b.size("height")}, row));
    const Buffer W = strided(b, "W", dtype, {groups, filters, b.size("terms")});
    const Store store = epilogue.declare(b, {pixels, groups * filters});
    const Reach down = GivenAxis::declare(b), across = GivenAxis::declare(b);
    const Value runs_of_tap = b.scalar("runs_of_tap", DType::Int32);
    const Patches patches =
        fixed ? Patches{X, Reach::of(fixed->down), Reach::of(fixed->across), fixed->channels}
              : Patches{X, down, across, max(runs_of_tap, 1) * run};
    const Factor left{[&](const Piece& p) { return load(b, patches, p); }};
    write_for_cpu(b,
                  {groups, pixels, filters, W.shape()[2], left, Factor::of(b, W, "w", false),
                   fixed ? in_groups(b, *fixed, store) : store},
                  tiles, DType::Float32);
    return b.finish();
  }

  /// Where there is room, whole vectors are copied. The next run overwrites what is too much.
  Buffer load(Builder& b, const Patches& patches, const Piece& p) const {
    const int length = p.corner ? run : std::gcd(p.depth, run);
    const int copied = p.corner ? static_cast<int>(tw::round_up(length, 16)) : length;
    const Value runs =
        p.corner ? min(ceildiv(p.corner->terms, length), p.depth / length) : p.depth / length;
    const Buffer x = b.shared("x", patches.X.dtype(), {p.extent, p.depth + copied - length});
    const Buffer pixels = b.shared("pixels", DType::Int32, {3, p.extent});
    b.serial(p.extent, [&](const Value& i) {
      const Values pixel = patches.pixel_at(p.first + i);
      for (const int axis : {0, 1, 2}) pixels(axis, i) = pixel[axis];
    });
    b.serial(runs, [&](const Value& number) {
      const Value first = number * length, term = b.let("term", p.first_term() + first);
      const Value channel = b.let("channel", p.matrix * patches.channels + term % patches.each);
      const Values tap = patches.tap_at(term);
      const Value below = b.let("below", tap[0]), beside = b.let("beside", tap[1]);
      const auto copy = [&](const Value& i) {
        const Value image = b.let("image", pixels(0, i));
        const Value row = b.let("row", patches.down.place(pixels(1, i), below));
        const Value column = b.let("column", patches.across.place(pixels(2, i), beside));
        b.parallel({copied}, [&](const Value& j) {
          x(i, first + j) = joins_taps
                                ? patches.X(image, row, column * patches.channels + channel + j)
                                : patches.X(image, row, column, channel + j);
        });
      };
      b.when_else(
          patches.is_tap(term), [&] { b.serial(p.extent, copy); },
          [&] {
            b.fill(x.slice({{}, {first, first + copied}}), 0);
          });
    });
    return x;
  }
};

/// The pixels of an image's axis whose numbers leave one remainder by the stride are all seen by
/// the same taps, which are evenly spaced. So each such phase is a convolution with a stride of 1.
struct Phase {
  Axis axis;
  Value number;

  int steps() const { return static_cast<int>(tw::ceil_div(axis.size, axis.stride)); }
  int spacing() const { return axis.stride / std::gcd(axis.stride, axis.dilation); }
  Value place(const Value& step) const { return step * axis.stride + number; }
  Value tap(const Value& count) const { return table(&Phase::first_tap) + count * spacing(); }

  Reach reach() const {
    const int apart = spacing() * axis.dilation / axis.stride;
    const Value shift = table(&Phase::first_shift);
    return {steps(), table(&Phase::taps),
            [=](const Value& step, const Value& count) { return step + shift - count * apart; }};
  }

  /// For each phase. If no tap sees it, the first is past the last.
  int first_tap(int phase) const {
    int tap = 0;
    while (tap < axis.taps && (phase + axis.padding - tap * axis.dilation) % axis.stride != 0)
      ++tap;
    return tap;
  }
  int taps(int phase) const {
    return static_cast<int>(tw::ceil_div(axis.taps - first_tap(phase), spacing()));
  }
  int first_shift(int phase) const {
    if (taps(phase) == 0) return 0;
    return (phase + axis.padding - first_tap(phase) * axis.dilation) / axis.stride;
  }

  Value table(int (Phase::*of)(int) const) const {
    Value found = (this->*of)(0);
    for (int phase = 1; phase < axis.stride; ++phase) {
      if ((this->*of)(phase) != (this->*of)(phase - 1))
        found = select(number >= phase, (this->*of)(phase), found);
    }
    return found;
  }
};

struct InputGradient {
  Geometry g;
  Columns columns;  ///< Their channels are the filters.
  DType dtype;
  Tiles tiles;

  auto operator<=>(const InputGradient&) const = default;

  int phases() const { return g.down.stride * g.across.stride; }
  Phase down(const Value& matrix) const { return {g.down, matrix % phases() / g.across.stride}; }
  Phase across(const Value& matrix) const { return {g.across, matrix % g.across.stride}; }

  Function write() const {
    Builder b("conv2d_input_gradient");
    const Value batch = b.size("batch");
    const Buffer Grad = declare_images(b, "Grad", dtype, batch, g.down.steps(), g.across.steps(),
                                       g.groups * g.filters);
    const Buffer W = strided(b, "W", dtype, {g.groups, g.filters, g.taps(), g.channels});
    const Buffer Out =
        strided(b, "Out", dtype,
                phases() == 1 ? Values{b.size("pixels"), g.groups, g.channels}
                              : Values{batch, g.down.size, g.across.size, g.groups, g.channels});
    const auto patches = [&](const Value& matrix) {
      return Patches{Grad, down(matrix).reach(), across(matrix).reach(), columns.channels,
                     columns.each};
    };
    const auto left = [&](const Piece& p) {
      return patches(p.matrix).load(b, p.matrix / phases(), {p.first, p.first_term()},
                                    {p.extent, p.depth});
    };
    const auto right = [&](const Piece& p) {
      const Buffer w = b.shared("w", dtype, {p.depth, p.extent});
      b.parallel(w.shape(), [&](const Value& i, const Value& j) {
        const Value term = p.first_term() + i;
        const Values counts = patches(p.matrix).tap_at(term);
        const Value tap =
            down(p.matrix).tap(counts[0]) * g.across.taps + across(p.matrix).tap(counts[1]);
        w(i, j) = W(p.matrix / phases(), term % columns.each,
                    select(patches(p.matrix).is_tap(term), tap, g.taps()), p.first + j);
      });
      return w;
    };
    const auto store = [&](const Place& at, const Value& total) {
      const Values pixel = patches(at.matrix).pixel_at(at.row);
      const Values place = phases() == 1 ? Values{at.row}
                                         : Values{pixel[0], down(at.matrix).place(pixel[1]),
                                                  across(at.matrix).place(pixel[2])};
      Out.at(joined(place, {at.matrix / phases(), at.column})) = total;
    };
    const auto terms = [&](const Value& matrix) {
      return patches(matrix).down.taps * patches(matrix).across.taps * columns.each;
    };
    tiles.write(b, {g.groups * phases(),
                    batch * (down(0).steps() * across(0).steps()),
                    g.channels,
                    g.taps() * columns.each,
                    {left},
                    {right, true},
                    store,
                    terms});
    return b.finish();
  }
};

struct WeightGradient {
  Geometry g;
  Columns columns;
  int pitch;  ///< If not 0, the channels are those of a Window's pixels, which lie so far apart.
  DType dtype;
  Tiles tiles;

  auto operator<=>(const WeightGradient&) const = default;

  Function write() const {
    Builder b("conv2d_weight_gradient");
    const Value pixels = b.size("pixels");
    const Buffer Grad = strided(b, "Grad", dtype, {pixels, g.groups * g.filters});
    const Patches patches{declare_images(b, "X", dtype, b.size("batch"), g.down.size, g.across.size,
                                         g.groups * g.channels),
                          Reach::of(g.down), Reach::of(g.across), columns.channels, columns.each};
    const Buffer Out =
        strided(b, "Out", dtype,
                {g.groups, g.filters, g.down.taps, pitch > 0 ? g.channels / pitch : g.across.taps,
                 pitch > 0 ? b.size("channels") : g.channels});
    const auto left = [&](const Piece& p) {
      return Factor::of(b, Grad, "grad", true)
          .load({0, p.matrix * g.filters + p.first, p.step, p.extent, p.depth});
    };
    const auto right = [&](const Piece& p) {
      return patches.load(b, p.matrix, {p.first_term(), p.first}, {p.depth, p.extent});
    };
    const auto store = [&](const Place& at, const Value& total) {
      const Value tap = at.column / columns.each, channel = at.column % columns.each;
      const Values within = pitch > 0 ? Values{tap, channel / pitch, channel % pitch}
                                      : Values{tap / g.across.taps, tap % g.across.taps, channel};
      Out.at(joined({at.matrix, at.row}, within)) = total;
    };
    tiles.write(
        b,
        {g.groups, g.filters, g.taps() * columns.each, pixels, {left, true}, {right, true}, store});
    return b.finish();
  }
};

/// With few channels, the pixels under one row of a filter are taken as the channels of one pixel.
/// They lie side by side in a padded copy, where the windows of neighbouring steps overlap.
struct Window {
  Geometry g;
  int pitch = 0;  ///< The channels of a pixel in the copy; or 0 if none is needed.

  Window(const Processor& processor, const Geometry& usual, tw::DType dtype) : g(usual) {
    const int vector = 16 / bytes(dtype);
    if (!processor.gpu || g.groups > 1 || g.channels > vector || g.across.taps == 1 ||
        g.across.dilation > 1)
      return;
    pitch = static_cast<int>(tw::round_up(g.channels, vector / std::gcd(vector, g.across.stride)));
    g.across = {usual.across.steps(), 1};
    g.channels = usual.across.taps * pitch;
  }

  /// Of images, or of filters, which move along themselves just once.
  Tensor over(Call& call, const Tensor& images, const Axis& across) const {
    if (pitch == 0) return with_aligned_rows(call, images);
    const int64_t length = int64_t{across.steps() - 1} * across.stride + across.taps;
    Tensor view = padded_pixels(call, images, across.padding, length, pitch);
    view.shape[2] = across.steps(), view.strides[2] = int64_t{across.stride} * pitch;
    view.shape[3] = g.channels;
    if (across.steps() == 1) view.strides[2] = view.strides[1];
    return view;
  }
};

Plan plan_for(Call& call, tw::GemmShape shape, int depth) {
  const Processor& processor = call.processor();
  const auto up_to = [](int64_t size, int64_t most) {
    return static_cast<int>(std::bit_ceil<uint64_t>(std::clamp<int64_t>(size, 16, most)));
  };
  if (!processor.gpu)
    return {call, shape, {shape.m >= 192 ? 192 : up_to(shape.m, 128), up_to(shape.n, 256), 256}};
  if (shape.element_bytes == 2) return {call, shape, best_tiling(call, shape, depth)};
  return {call, shape, in_most_parts(call, shape, {up_to(shape.m, 64), up_to(shape.n, 64), 32, 3})};
}

/// With an axis as two, of which the first counts the groups.
Tensor by_groups(const Tensor& t, int axis, int groups) {
  Tensor split = with_axis(t, axis);
  split.shape[axis] = groups;
  split.shape[axis + 1] /= groups;
  split.strides[axis] = split.shape[axis + 1] * split.strides[axis + 1];
  return split;
}

void convolve_on_cpu(Call& call, const Geometry& g, const Tensor& x, const Tensor& weight,
                     const Destination& to) {
  constexpr int kShortRun = 16, kLongestRun = 64;
  const bool joins_taps = g.channels < kShortRun && g.groups == 1 && g.across.dilation == 1;
  const int side_by_side = g.channels * (joins_taps ? g.across.taps : 1);
  int run = std::min(side_by_side, kLongestRun);
  while (side_by_side % run != 0) --run;

  const Tensor filters = with_dense_rows(call, merged(call, weight, 1, 4));
  const tw::GemmShape shape{g.groups, extent(to.c, 0), g.filters, extent(filters, 1),
                            bytes(x.dtype)};
  const CpuPlan plan = plan_on_cpu(call, {shape, x.dtype, false, true, run});
  const auto fixed =
      g.groups > 1 || joins_taps || run < kShortRun ? std::optional(g) : std::nullopt;
  call.run(CpuConvolution{run, fixed, joins_taps, to.form, plan.tiles},
           with_dense_rows(call, joins_taps ? merged(call, x, 2, 4) : x),
           by_groups(filters, 0, g.groups), to, GivenAxis{g.down}, GivenAxis{g.across},
           g.channels / run, plan);
}

}  // namespace

void convolve(Call& call, const Geometry& usual, const Tensor& x, const Tensor& weight,
              const Destination& to) {
  if (!call.processor().gpu) return convolve_on_cpu(call, usual, x, weight, to);
  const Window window(call.processor(), usual, x.dtype);
  const Geometry& g = window.g;
  const Tensor images = window.over(call, x, usual.across);
  const Tensor filters =
      merged(call, window.over(call, weight, {usual.across.taps, usual.across.taps}), 1, 3);
  const Columns columns = Columns::of(call.processor(), g.groups, g.channels, x.dtype);
  const Plan plan = plan_for(
      call,
      {g.groups, extent(to.c, 0), g.filters, int64_t{g.taps()} * columns.each, bytes(x.dtype),
       as_operand(images, false, g.taps()), as_operand(filters), to.walks_rows()},
      columns.depth());
  call.run(Convolution{g, columns, to.form, plan.tiles}, images, filters, to, plan.partial_sums);
}

void input_gradient(Call& call, const Geometry& g, const Tensor& grad, const Tensor& weight,
                    const Tensor& out) {
  const Tensor images = with_aligned_rows(call, grad);
  const Tensor filters = with_aligned_rows(call, merged(call, weight, 1, 3));
  const Columns columns =
      Columns::of(call.processor(), g.groups, std::max(g.filters, 1), grad.dtype);
  const int64_t phases = int64_t{g.down.stride} * g.across.stride;
  const int64_t pixels = extent(out, 0) * tw::ceil_div(g.down.size, g.down.stride) *
                         tw::ceil_div(g.across.size, g.across.stride);
  const Plan plan =
      plan_for(call,
               {g.groups * phases, pixels, g.channels,
                tw::ceil_div(int64_t{g.taps()} * columns.each, phases), bytes(grad.dtype),
                as_operand(images, false, g.taps()), as_operand(filters, true), phases > 1},
               columns.depth());
  const Tensor result = phases == 1 ? writable_matrix("out", out) : out;
  call.run(InputGradient{g, columns, published(grad.dtype), plan.tiles}, images,
           by_groups(filters, 0, g.groups), by_groups(result, result.rank - 1, g.groups),
           plan.partial_sums);
}

void weight_gradient(Call& call, const Geometry& usual, const Tensor& grad, const Tensor& x,
                     const Tensor& out) {
  const Window window(call.processor(), usual, x.dtype);
  const Geometry& g = window.g;
  const Tensor rows = with_aligned_rows(call, as_matrix(call, grad));
  const Tensor images = window.over(call, x, usual.across);
  const Columns columns = Columns::of(call.processor(), g.groups, g.channels, x.dtype);
  const Plan plan =
      plan_for(call,
               {g.groups, g.filters, int64_t{g.taps()} * columns.each, extent(rows, 0),
                bytes(x.dtype), as_operand(rows, true), as_operand(images, true, g.taps())},
               0);
  call.run(WeightGradient{g, columns, window.pitch, published(x.dtype), plan.tiles}, rows, images,
           by_groups(out, 0, g.groups), plan.partial_sums);
}

}  // namespace tilewright::ops
