#pragma once

#include "ops/call.h"

/// Each of these gives a view if there is one, and else a copy that lasts as long as the call.
namespace tilewright::ops {

Tensor dense(Call& call, const Tensor& t);
std::optional<Tensor> dense(Call& call, const std::optional<Tensor>& t);
Tensor with_dense_rows(Call& call, const Tensor& t);

/// A GPU loads a matrix at full speed only if its rows are dense and start on multiples of 16
/// bytes.
Tensor with_aligned_rows(Call& call, const Tensor& t);

/// With the axes from `first` to before `end` as one; or all but the last.
Tensor merged(Call& call, const Tensor& t, int first, int end);
inline Tensor as_matrix(Call& call, const Tensor& t) { return merged(call, t, 0, t.rank - 1); }

/// Always a copy: of images, with rows of so many pixels from `-margin` on, and so many channels.
/// Zeros fill it up, and its rows start on cache lines.
Tensor padded_pixels(Call& call, const Tensor& images, int margin, int64_t pixels, int channels);

}  // namespace tilewright::ops
