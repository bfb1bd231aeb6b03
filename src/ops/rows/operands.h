#pragma once

#include "ops/copies.h"

/// From a caller's tensors to the matrices of a row program.
namespace tilewright::ops {

inline constexpr std::array kIndices{tw::DType::I32, tw::DType::I64};

inline Tensor rows_of(Call& call, const Tensor& t) {
  return with_dense_rows(call, as_matrix(call, t));
}

inline std::optional<Tensor> rows_of(Call& call, const std::optional<Tensor>& t) {
  return t ? std::optional(rows_of(call, *t)) : std::nullopt;
}

/// The rows of the call's next result, which has the shape of `like`.
inline Tensor result_rows(Call& call, const Tensor& like, tw::DType dtype,
                          std::string_view name = "out") {
  return writable_matrix(name, call.result(dtype, shape_of(like), name));
}

/// All the elements, as a dense vector.
inline Tensor flattened(Call& call, const Tensor& t) {
  return dense(call, merged(call, t, 0, t.rank));
}

/// The same of the call's next result.
inline Tensor result_vector(Call& call, tw::DType dtype, const Shape& shape,
                            std::string_view name) {
  const Tensor result = call.result(dtype, shape, name);
  if (!result.is_dense()) refuse('\'', name, "' must be dense");
  return merged(result, 0, result.rank).value();
}

/// So many indices along an axis, from `first` on.
inline Tensor narrowed(Tensor t, int axis, int64_t first, int64_t count) {
  t.data += first * t.strides[axis] * bytes(t.dtype);
  t.shape[axis] = count;
  return t;
}

}  // namespace tilewright::ops
