/// The builder's reductions, scans and atomic operations.

#include <algorithm>

#include "builder/arithmetic.h"
#include "builder/builder.h"
#include "builder/own_fragments.h"
#include "ir/traverse.h"

namespace tw {
namespace {

/// Sums of narrow floats are kept in float32.
DType total_dtype(DType dtype) { return is_narrow_float(dtype) ? DType::F32 : dtype; }

Expr is_nan(const Expr& e) { return ne(e, e); }

std::vector<int64_t> without_ones(std::vector<int64_t> shape) {
  std::erase(shape, 1);
  return shape;
}

/// The element of `region` that has the same coordinates as `point` of `shape` on the long axes.
std::vector<Expr> matching(const Region& region, const std::vector<int64_t>& shape,
                           const std::vector<Expr>& point) {
  std::vector<Expr> coordinates;
  size_t next = 0;
  for (const int64_t extent : region.shape) {
    while (extent != 1 && shape[next] == 1) ++next;
    coordinates.push_back(extent == 1 ? i32(0) : point[next++]);
  }
  return region.at(coordinates);
}

}  // namespace

void Builder::reduce(const View& source, const View& destination, int axis, const Reduction& how) {
  const Region from = tile(source, "the source of a reduction");
  const Region to = tile(destination, "the result of a reduction");
  std::vector<int64_t> kept = from.shape;
  kept[axis = checked_axis(axis, from)] = 1;
  if (without_ones(kept) != without_ones(to.shape)) {
    refuse("reducing axis ", axis, " of '", from.buffer->name, "' (", join(from.shape),
           ") gives the shape (", join(kept), "), with or without that axis, but '",
           to.buffer->name, "' is (", join(to.shape), ")");
  }
  if (to.buffer->dtype == DType::Bool)
    refuse("the result of a reduction must hold numbers, but '", to.buffer->name, "' is bool");

  const bool collective = is_collective("a reduction", {&source, &destination});
  const DType dtype = total_dtype(to.buffer->dtype);
  const bool keeps_nan = how.propagates_nan && is_float(dtype);
  const auto start = [&](const Region& totals, BinaryOp op) {
    for_each_point(i32s(totals.shape), collective, [&](const std::vector<Expr>& i) {
      store(totals.buffer, totals.at(i), identity_of(op, dtype));
    });
    return totals;
  };
  const auto temporary = [&](BinaryOp op) {
    return start(
        Region::whole(allocate(to.buffer->name, dtype, collective ? Scope::Fragment : Scope::Local,
                               i32s(to.shape))),
        op);
  };

  const bool in_place = to.buffer.in(Scope::Fragment) && to.is_whole() &&
                        to.buffer->dtype == dtype &&
                        to.buffer != aliases_.storage_of(from.buffer) &&
                        !aliases_.contains(to.buffer) && collective && !keeps_nan;
  const Region totals = !in_place ? temporary(how.op) : how.clears ? start(to, how.op) : to;
  const Region nans = keeps_nan ? temporary(BinaryOp::Add) : Region();
  for_each_point(i32s(from.shape), collective, [&](const std::vector<Expr>& i) {
    Expr value = cast(dtype, load(from.buffer, from.at(i)));
    if (how.of_magnitudes) value = unary(UnaryOp::Abs, value);
    update(totals.buffer, matching(totals, kept, i), value, how.op);
    if (keeps_nan)
      update(nans.buffer, matching(nans, kept, i), select(is_nan(value), value, constant(dtype, 0)),
             BinaryOp::Add);
  });
  if (in_place && !how.of_magnitudes) return;

  for_each_point(i32s(to.shape), collective, [&](const std::vector<Expr>& i) {
    const Expr old = cast(dtype, load(to.buffer, to.at(i)));
    Expr result = load(totals.buffer, totals.at(i));
    if (how.of_magnitudes) result = max(result, 0);  // If all were NaN.
    if (!how.clears && !in_place) result = binary(how.op, old, result);
    if (keeps_nan) result = result + load(nans.buffer, nans.at(i));
    if (keeps_nan && !how.clears) result = select(is_nan(old), old, result);
    store(to.buffer, to.at(i), result);
  });
}

void Builder::scan(const View& source, const View& destination, int axis, bool reverse) {
  const Region from = tile(source, "the source of a scan");
  const Region to = tile(destination, "the result of a scan");
  if (from.shape != to.shape) {
    refuse("a scan of '", from.buffer->name, "' (", join(from.shape), ") does not fit '",
           to.buffer->name, "' (", join(to.shape), ")");
  }
  std::vector<int64_t> lines = from.shape;
  const int64_t length = std::exchange(lines[axis = checked_axis(axis, from)], 1);
  for_each_point(
      i32s(lines), is_collective("a scan", {&source, &destination}), [&](std::vector<Expr> point) {
        const Buffer sum = allocate("sum", total_dtype(to.buffer->dtype), Scope::Local, {});
        const Expr so_far = load(sum, {i32(0)});
        store(sum, {i32(0)}, i32(0));
        const Expr step = begin_for("step", i32(0), i32(length), i32(1));
        point[axis] = reverse ? length - 1 - step : step;
        store(sum, {i32(0)}, so_far + cast(sum->dtype, load(from.buffer, from.at(point))));
        store(to.buffer, to.at(point), so_far);
      });
}

Buffer Builder::allocate_reducer(std::string name, DType dtype, std::vector<Expr> shape,
                                 BinaryOp op) {
  Buffer buffer = allocate(std::move(name), dtype, Scope::Fragment, std::move(shape));
  reducers_[buffer] = op;
  return buffer;
}

void Builder::store_to_reducer(const Expr& element, const Expr& value) {
  const Load& place = *element.as<Load>();
  const BinaryOp op = reducers_.at(place.buffer);
  if (const Expr part = contribution_to(element, value, op))
    return update(place.buffer, place.indices, part, op);
  if (!value.as<IntImm>() && !value.as<FloatImm>()) {
    refuse("the reducer '", place.buffer->name,
           "' can be set to a constant, or else changed only as ",
           op == BinaryOp::Add ? "r[i] += x" : cat("r[i] = T.", op, "(r[i], x)"),
           " in a Parallel loop; for anything else, copy it to a fragment");
  }
  emit({loc_, Store{place.buffer, place.indices, cast(place.buffer->dtype, value)}});
}

Expr Builder::atomic(const View& destination, const Expr& value, BinaryOp op, bool returns_previous,
                     UpdateKind kind) {
  require_atomic(destination.buffer);
  require_usable(destination);
  require_usable(value);
  const Buffer& buffer = destination.buffer;
  if (kind != UpdateKind::Combine && !destination.is_element())
    refuse("an atomic load or store is of one element");
  if (returns_previous && !destination.is_element()) {
    refuse("return_prev is for an atomic operation on one element");
  }
  if (!destination.is_element()) {
    const Region to = tile(destination, "the target of an atomic operation");
    for_each_point(i32s(to.shape), is_collective("an atomic operation on a tile", {&destination}),
                   [&](const std::vector<Expr>& i) { update(buffer, to.at(i), value, op); });
    return {};
  }
  const Buffer previous =
      returns_previous ? allocate("previous", buffer->dtype, Scope::Local, {}) : Buffer();
  if (previous) {
    atomic_results_.insert(previous);
    store(previous, {i32(0)}, i32(0));
  }
  emit({loc_, Update{buffer, destination.origin, cast(buffer->dtype, value), op, previous, kind}});
  return previous ? load(previous, {i32(0)}) : Expr();
}

void Builder::require_atomic(const Buffer& buffer) const {
  require_kernel("an atomic operation");
  if (buffer->scope > Scope::Shared) {
    refuse("an atomic operation needs a tensor or a shared tile, but '", buffer->name, "' is ",
           buffer->scope);
  }
  if (aliases_.storage_of(buffer)->dtype != buffer->dtype) {
    refuse("an atomic operation cannot go through '", buffer->name, "', a view as another dtype");
  }
  if (bytes(buffer->dtype) < 2) {
    refuse("an atomic operation needs elements of 16 bits or more, but '", buffer->name, "' holds ",
           buffer->dtype);
  }
}

void Builder::update(const Buffer& buffer, const std::vector<Expr>& indices, const Expr& value,
                     BinaryOp op) {
  const Expr operand = cast(buffer->dtype, value);
  if (buffer.in(Scope::Local))
    return store(buffer, indices, binary(op, load(buffer, indices), operand));
  emit({loc_, Update{buffer, indices, operand, op}});
}

int Builder::checked_axis(int axis, const Region& of) const {
  if (axis < -of.rank() || axis >= of.rank()) {
    refuse("dim is ", axis, ", but '", of.buffer->name, "' has ", of.rank(),
           of.rank() == 1 ? " axis" : " axes", " here");
  }
  return axis < 0 ? axis + of.rank() : axis;
}

}  // namespace tw
