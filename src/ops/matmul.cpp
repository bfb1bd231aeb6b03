/// Dense products: from what a caller gives to the form that a kernel takes.

#include <algorithm>

#include "ops/copies.h"
#include "ops/cpu_product.h"
#include "ops/dense_product.h"
#include "ops/planned_product.h"
#include "support/integer.h"

namespace tilewright::ops {
namespace {

struct Matmul {
  DenseProduct form;
  Tiles tiles;

  auto operator<=>(const Matmul&) const = default;

  Function write() const {
    Builder b("matmul");
    tiles.write(b, form.declare(b));
    return b.finish();
  }
};

/// The last axis of `t` is that of the terms. It meets so many `others`: rows or columns.
Stored stored(Call& call, const Tensor& t, int64_t others) {
  const auto merit = [](const Tensor& view) {
    return std::pair(has_dense_rows(view), has_dense_rows(view) && row_alignment(view) >= 16);
  };
  const bool depth_first = merit(transposed(t)) > merit(t);
  const Tensor view = depth_first ? transposed(t) : t;
  // What is read only once is not worth a copy for TMA's sake.
  const bool stays = others <= 64 && has_dense_rows(view) && std::getenv("STAYS");
  return {stays ? view : with_aligned_rows(call, view), {t.rank == 3, depth_first}};
}

Shape batch_of(const Tensor& a, const Tensor& b) {
  Shape longer = shape_of(a, 2);
  Shape shorter = shape_of(b, 2);
  if (longer.size() < shorter.size()) std::swap(longer, shorter);
  auto size = longer.rbegin();
  for (auto other = shorter.rbegin(); other != shorter.rend(); ++other, ++size) {
    if (*size == 1) *size = *other;
    if (*other != 1 && *other != *size) {
      refuse("the batches of 'a' ", shown(shape_of(a)), " and 'b' ", shown(shape_of(b)),
             " do not broadcast");
    }
  }
  return longer;
}

/// One matrix if that serves the whole batch, or else a matrix for each place in it.
Tensor as_batch(Call& call, const Tensor& t, const Shape& batch) {
  if (tw::product(shape_of(t, 2)) == 1) return merged(t, 0, t.rank - 1).value();
  const Tensor whole = broadcast(t, batch);
  return merged(call, whole, 0, whole.rank - 2);
}

}  // namespace

void multiply(Call& call, const Tensor& left, const Tensor& right, const Destination& to) {
  if (to.c.empty()) return;
  const Stored a = stored(call, left, extent(right, -2));
  const Stored b = stored(call, right, extent(left, -2));
  tw::GemmShape shape{to.c.rank == 3 ? extent(to.c, 0) : 1, a.own(), b.own(), a.depth(),
                      bytes(left.dtype)};
  if (!call.processor().gpu) return multiply_on_cpu(call, a, b, to, shape);
  shape.a = as_operand(a.tensor, a.storage.depth_first);
  shape.b = as_operand(b.tensor, b.storage.depth_first);
  if (multiply_in_parts(call, a, b, to, shape)) return;
  const Plan plan(call, shape,
                  shape.element_bytes == 4 ? exact_tiling(shape.m) : best_tiling(call, shape));
  call.run(Matmul{{a.storage, b.storage, to.form}, plan.tiles}, a.tensor, b.tensor, to.bias,
           to.residual, to.c, plan.partial_sums);
}

void matmul(Caller& caller, const Tensor& a, const Tensor& b, const Extras& extras) {
  require_rows("a", a, kFloats);
  require_rows("b", b, {&a.dtype, 1});
  if (extent(a, -1) != extent(b, -std::min(b.rank, 2))) {
    refuse("'a' has shape ", shown(shape_of(a)), " and 'b' ", shown(shape_of(b)),
           ", but they must end in (M, K) and (K, N)");
  }
  const Shape batch = batch_of(a, b);
  Shape shape = batch;
  if (a.rank > 1) shape.push_back(extent(a, -2));
  if (b.rank > 1) shape.push_back(extent(b, -1));
  const auto as_matrices = [&](Tensor result) {
    if (b.rank == 1) result = with_axis(result, result.rank);
    return a.rank == 1 ? with_axis(result, result.rank - 1) : result;
  };

  Call call(caller, {{"a", a},
                     {"b", b},
                     {"bias", extras.bias},
                     {"residual", extras.residual, Call::Input::MayBeResult}});
  const Tensor c =
      as_matrices(result_with(call, extras, a.dtype, shape, b.rank > 1 ? extent(b, -1) : 1));
  const Tensor results = writable_merged("out", c, 0, c.rank - (tw::product(batch) == 1 ? 1 : 2));
  if (c.empty()) return;
  Extras batched = extras;
  if (extras.residual) batched.residual = as_batch(call, as_matrices(*extras.residual), batch);
  multiply(call, as_batch(call, a.rank == 1 ? with_axis(a, 0) : a, batch),
           as_batch(call, b.rank == 1 ? with_axis(b, 0) : transposed(b), batch),
           {call, batched, results});
}

void linear(Caller& caller, const Tensor& x, const Tensor& weight, const Extras& extras) {
  require_rows("x", x, kFloats);
  require("weight", weight, {kAny, extent(x, -1)}, x.dtype);
  Shape shape = shape_of(x);
  shape.back() = extent(weight, 0);
  Call call(caller, {{"x", x},
                     {"weight", weight},
                     {"bias", extras.bias},
                     {"residual", extras.residual, Call::Input::MayBeResult}});
  const Destination to = rows_with(call, extras, x.dtype, shape);
  multiply(call, as_matrix(call, x), weight, to);
}

}  // namespace tilewright::ops
