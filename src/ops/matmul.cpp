/// Dense products: from what a caller gives to the form that a kernel takes.

#include <algorithm>

#include <bit>
#include <numeric>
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

/// The last axis of `t` is that of the terms. A thin product reads its larger operand just once,
/// which is then not worth a copy for TMA's sake if the threads can load it in words.
Stored stored(Call& call, const Tensor& t, bool is_thin) {
  const auto merit = [](const Tensor& view) {
    return std::pair(has_dense_rows(view), has_dense_rows(view) && row_alignment(view) >= 16);
  };
  const bool depth_first = merit(transposed(t)) > merit(t);
  const Tensor view = depth_first ? transposed(t) : t;
  const int64_t size = bytes(t.dtype),
                word = std::gcd(row_alignment(view), extent(view, -1) * size);
  const bool stays = is_thin && has_dense_rows(view) && row_alignment(view) < 16 && word >= 4 &&
                     std::bit_cast<uintptr_t>(view.data) % 16 == 0;
  if (stays) return {view, {t.rank == 3, depth_first, static_cast<int>(word / size)}};
  return {with_aligned_rows(call, view), {t.rank == 3, depth_first}};
}

GemmTiling tiling_for(const Call& call, const tw::GemmShape& shape) {
  constexpr GemmTiling kLarge{128, 128, 32, 3};
  if (shape.element_bytes == 2) return best_tiling(call, shape);
  const int64_t tiles = shape.batch * (shape.m / kLarge.m) * (shape.n / kLarge.n);
  if (tiles >= call.processor().units && call.processor().has_wgmma()) return kLarge;
  return in_most_parts(call, shape, exact_tiling(shape.m));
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
  const bool is_thin = call.processor().gpu && std::min(extent(left, -2), extent(right, -2)) <= 64;
  const Stored a = stored(call, left, is_thin);
  const Stored b = stored(call, right, is_thin);
  tw::GemmShape shape{to.c.rank == 3 ? extent(to.c, 0) : 1, a.own(), b.own(), a.depth(),
                      bytes(left.dtype)};
  if (!call.processor().gpu) return multiply_on_cpu(call, a, b, to, shape);
  shape.a = as_operand(a.tensor, a.storage.depth_first);
  shape.b = as_operand(b.tensor, b.storage.depth_first);
  shape.walks_rows = to.walks_rows();
  if (multiply_in_parts(call, a, b, to, shape)) return;
  const Plan plan(call, shape, tiling_for(call, shape));
  call.run(Matmul{{a.storage, b.storage, to.form}, plan.tiles}, a.tensor, b.tensor, to,
           plan.partial_sums);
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
