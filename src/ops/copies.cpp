#include "ops/copies.h"

#include <algorithm>
#include <bit>
#include "ops/parameters.h"
#include "support/integer.h"

namespace tilewright::ops {
namespace {

/// Y = X, whatever the strides of X.
struct Gather {
  DType bits;
  int rank;
  bool has_dense_rows;
  unsigned reversed = 0;  ///< A bit for each axis along which X is given backwards.

  auto operator<=>(const Gather&) const = default;

  Function write() const {
    constexpr int kRows = 16, kColumns = 256;
    Builder b("gather");
    Values shape, strides;
    for (int axis = 0; axis < rank; ++axis) {
      shape.push_back(b.size("size"));
      strides.push_back(has_dense_rows && axis + 1 == rank ? 1 : b.size("stride"));
    }
    const Buffer X = b.tensor("X", bits, shape, strides);
    const Buffer Y = strided(b, "Y", bits, shape);
    Value matrices = 1;
    for (int axis = 0; axis < rank - 2; ++axis) matrices = matrices * shape[axis];

    const Values grid{ceildiv(shape[rank - 1], kColumns), ceildiv(shape[rank - 2], kRows),
                      matrices};
    b.kernel(grid, 128, [&](const Value& column, const Value& row, Value rest) {
      Values matrix;
      for (int axis = rank - 2; axis-- > 0; rest = rest / shape[axis])
        matrix = joined({rest % shape[axis]}, matrix);
      b.parallel({kRows, kColumns}, [&](const Value& i, const Value& j) {
        const Values to = joined(matrix, {row * kRows + i, column * kColumns + j});
        Values from;
        for (int axis = 0; axis < rank; ++axis)
          from.push_back((reversed >> axis & 1) != 0 ? shape[axis] - 1 - to[axis] : to[axis]);
        Y.at(to) = X.at(from);
      });
    });
    return b.finish();
  }
};

struct PadPixels {
  DType bits;
  int channels;

  auto operator<=>(const PadPixels&) const = default;

  Function write() const {
    constexpr int kRows = 4, kColumns = 256;
    Builder b("pad_pixels");
    const Value batch = b.size("batch"), height = b.size("height"), length = b.size("length");
    const Buffer X = strided(b, "X", bits, {batch, height, b.size("width"), b.size("channels")});
    const Buffer Y = b.tensor("Y", bits, {batch, height, length});
    const Value margin = b.scalar("margin", DType::Int32);
    b.kernel({ceildiv(length, kColumns), ceildiv(height, kRows), batch}, 128,
             [&](const Value& column, const Value& row, const Value& image) {
               b.parallel({kRows, kColumns}, [&](const Value& i, const Value& j) {
                 const Value at = column * kColumns + j;
                 Y(image, row * kRows + i, at) =
                     X(image, row * kRows + i, at / channels - margin, at % channels);
               });
             });
    return b.finish();
  }
};

Tensor copy_of(Call& call, const Tensor& t, int64_t alignment) {
  const Tensor copy = call.temporary(t.dtype, shape_of(t), alignment);
  if (t.empty()) return copy;
  Tensor from = t;
  Tensor to = copy;
  while (from.rank < 2) from = with_axis(from, 0), to = with_axis(to, 0);
  from.dtype = to.dtype = unsigned_like(t.dtype);
  Gather form{published(from.dtype), from.rank, std::abs(from.strides[from.rank - 1]) == 1};
  for (int axis = 0; axis < from.rank; ++axis) {
    if (from.strides[axis] >= 0) continue;
    from.data += (from.shape[axis] - 1) * from.strides[axis] * bytes(t.dtype);
    from.strides[axis] *= -1;
    form.reversed |= 1U << axis;
  }
  call.run(form, from, to);
  return copy;
}

}  // namespace

Tensor dense(Call& call, const Tensor& t) { return t.is_dense() ? t : copy_of(call, t, 1); }

std::optional<Tensor> dense(Call& call, const std::optional<Tensor>& t) {
  return t ? std::optional(dense(call, *t)) : std::nullopt;
}

Tensor with_dense_rows(Call& call, const Tensor& t) {
  return has_dense_rows(t) ? t : copy_of(call, t, 1);
}

Tensor with_aligned_rows(Call& call, const Tensor& t) {
  if (!call.processor().gpu) return with_dense_rows(call, t);
  if (has_dense_rows(t) && row_alignment(t) >= 16) return t;
  const auto row = static_cast<int64_t>(std::bit_ceil<uint64_t>(extent(t, -1) * bytes(t.dtype)));
  return copy_of(call, t, std::clamp<int64_t>(row, 16, kLineBytes));
}

Tensor merged(Call& call, const Tensor& t, int first, int end) {
  const std::optional<Tensor> view = merged(t, first, end);
  return view ? *view : merged(copy_of(call, t, 1), first, end).value();
}

Tensor padded_pixels(Call& call, const Tensor& images, int margin, int64_t pixels, int channels) {
  Tensor from = with_dense_rows(call, images);
  from.dtype = unsigned_like(images.dtype);
  const int64_t length = tw::round_up(pixels * channels, kLineBytes / bytes(from.dtype));
  const Tensor rows = call.temporary(from.dtype, {extent(from, 0), extent(from, 1), length});
  call.run(PadPixels{published(from.dtype), channels}, from, rows, margin);
  Tensor padded = with_axis(rows, 2);
  padded.dtype = images.dtype;
  padded.shape[2] = pixels, padded.strides[2] = padded.shape[3] = channels;
  return padded;
}

}  // namespace tilewright::ops
