/// The builder's subscripts: elements and slices.

#include <algorithm>

#include "builder/arithmetic.h"
#include "builder/builder.h"

namespace tw {
namespace {

void require_rank(const Buffer& buffer, size_t given) {
  if (given == buffer->shape.size()) return;
  throw CompileError(SourceLoc(), "'", buffer->name, "' has the shape (", join(buffer->shape),
                     "), so it needs ", buffer.rank(), buffer.rank() == 1 ? " index" : " indices",
                     ", not ", given);
}

/// Only a constant counts from the end.
Expr position(const Buffer& buffer, size_t axis, const Expr& given) {
  const Expr index = language::as_index(given, cat("an index of '", buffer->name, "'"));
  if (as_int(index).value_or(0) >= 0) return index;
  return index_binary(BinaryOp::Add, buffer->shape[axis], index);
}

Expr element_position(const Buffer& buffer, size_t axis, const Expr& given) {
  Expr index = position(buffer, axis, given);
  const auto n = as_int(index);
  if (n && !buffer.in(Scope::Global) && (*n < 0 || n >= as_int(buffer->shape[axis]))) {
    throw CompileError(SourceLoc(), "the index ", given, " is outside axis ", axis, " of '",
                       buffer->name, "', whose shape is (", join(buffer->shape), ")");
  }
  return index;
}

}  // namespace

View View::whole(const Buffer& buffer) {
  return {buffer, std::vector<Expr>(buffer.rank(), i32(0)), buffer->shape, true};
}

bool View::is_element() const {
  return std::ranges::none_of(extents, [](const Expr& e) { return static_cast<bool>(e); });
}

Expr read_element(const Buffer& buffer, const std::vector<Expr>& indices) {
  require_rank(buffer, indices.size());
  std::vector<Expr> positions;
  for (size_t axis = 0; axis < indices.size(); ++axis) {
    positions.push_back(element_position(buffer, axis, indices[axis]));
  }
  return load(buffer, std::move(positions));
}

Buffer Builder::alias(std::string name, const Buffer& of, DType dtype, std::vector<Expr> shape) {
  require_usable(of);
  const auto count = [](const std::vector<Expr>& extents) {
    Expr total = i64(1);
    for (const Expr& extent : extents) total = total * cast(DType::I64, extent);
    return total;
  };
  for (Expr& extent : shape) {
    require_usable(extent = language::as_index(extent, cat("a size of '", name, "'")));
    if (as_int(extent).value_or(0) < 0) refuse("a size of '", name, "' is negative: ", extent);
  }
  if (bytes(dtype) != bytes(of->dtype) || (dtype == DType::Bool) != (of->dtype == DType::Bool)) {
    refuse("'", of->name, "' holds ", of->dtype,
           ", and can be viewed only as numbers of the same size, not as ", dtype);
  }
  if (shape.empty() || definitions_.difference(count(shape), count(of->shape)) != 0) {
    refuse("'", of->name, "' (", join(of->shape), ") cannot have the shape (", join(shape),
           "): the numbers of elements are not plainly equal");
  }
  if (reducers_.contains(of))
    refuse("the reducer '", of->name, "' cannot be viewed; copy it to a fragment");
  Buffer result({std::move(name), dtype, of->scope, std::move(shape)});
  aliases_.add(result, of);
  declare(result.id());
  return result;
}

View Builder::view(const Buffer& buffer, const std::vector<Subscript>& subscripts) const {
  require_rank(buffer, subscripts.size());
  View result{buffer, {}, std::vector<Expr>(subscripts.size())};
  for (size_t axis = 0; axis < subscripts.size(); ++axis) {
    const Subscript& given = subscripts[axis];
    if (!given.is_slice) {
      result.origin.push_back(element_position(buffer, axis, given.start));
      continue;
    }
    const Expr start = given.start ? position(buffer, axis, given.start) : i32(0);
    const Expr stop = given.stop ? position(buffer, axis, given.stop) : buffer->shape[axis];
    const auto length = definitions_.difference(stop, start);
    if (length.value_or(0) < 0) {
      refuse("the slice ", start, ":", stop, " of '", buffer->name, "' ends before it starts");
    }
    result.origin.push_back(start);
    result.extents[axis] = length ? language::as_index(i64(*length), "a length")
                                  : index_binary(BinaryOp::Sub, stop, start);
  }
  return result;
}

View Builder::snapshot(const std::string& name, View view) {
  for (Expr& index : view.origin) index = snapshot(name + "_start", index);
  for (Expr& extent : view.extents) {
    if (extent) extent = snapshot(name + "_length", extent);
  }
  return view;
}

}  // namespace tw
