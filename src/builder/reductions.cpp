/// The builder's reductions.

#include <algorithm>

#include "builder/arithmetic.h"
#include "builder/builder.h"
#include "builder/own_fragments.h"
#include "ir/traverse.h"

namespace tw {
namespace {

/// Totals of narrow floats are kept in float32, and those of less than a byte in int32.
DType total_dtype(DType dtype) {
  return is_narrow_float(dtype) ? DType::F32 : dtype <= DType::I4 ? DType::I32 : dtype;
}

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
  require_integers(from.buffer, how.op);
  require_integers(to.buffer, how.op);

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

Buffer Builder::allocate_reducer(std::string name, DType dtype, std::vector<Expr> shape,
                                 BinaryOp op) {
  Buffer buffer = allocate(std::move(name), dtype, Scope::Fragment, std::move(shape));
  require_integers(buffer, op);
  reducers_[buffer] = op;
  return buffer;
}

BinaryOp Builder::operator_of(const Buffer& reducer) const {
  if (!reducers_.contains(reducer))
    refuse("'", reducer->name, "' is no reducer; make one with T.alloc_reducer");
  return reducers_.at(reducer);
}

void Builder::require_integers(const Buffer& buffer, BinaryOp op) const {
  if (op >= BinaryOp::And && is_float(buffer->dtype))
    refuse("'", op, "' needs integers, but '", buffer->name, "' holds ", buffer->dtype);
}

void Builder::store_to_reducer(const Expr& element, const Expr& value) {
  const Load& place = *element.as<Load>();
  const BinaryOp op = reducers_.at(place.buffer);
  if (const Expr part = contribution_to(element, value, op))
    return update(place.buffer, place.indices, part, op);
  if (!value.as<IntImm>() && !value.as<FloatImm>()) {
    refuse("the reducer '", place.buffer->name,
           "' can be set to a constant, or else changed only as ",
           op != BinaryOp::Min && op != BinaryOp::Max ? cat("r[i] ", op, "= x")
                                                      : cat("r[i] = T.", op, "(r[i], x)"),
           " in a Parallel loop; for anything else, copy it to a fragment");
  }
  emit({loc_, Store{place.buffer, place.indices, cast(place.buffer->dtype, value)}});
}

void Builder::update(const Buffer& buffer, const std::vector<Expr>& indices, const Expr& value,
                     BinaryOp op, Reach reach) {
  const Expr operand = cast(buffer->dtype, value);
  if (buffer.in(Scope::Local))
    return store(buffer, indices, binary(op, load(buffer, indices), operand));
  emit({loc_,
        Update{.buffer = buffer, .indices = indices, .value = operand, .op = op, .reach = reach}});
}

int Builder::checked_axis(int axis, const Region& of) const {
  if (axis < -of.rank() || axis >= of.rank()) {
    refuse("dim is ", axis, ", but '", of.buffer->name, "' has ", of.rank(),
           of.rank() == 1 ? " axis" : " axes", " here");
  }
  return axis < 0 ? axis + of.rank() : axis;
}

}  // namespace tw
