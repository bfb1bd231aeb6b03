/// The builder's subscripts: elements and slices.

#include <algorithm>

#include "builder/arithmetic.h"
#include "builder/builder.h"
#include "ir/traverse.h"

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

/// How many bits there are from a buffer's first element to the end of its last.
Expr span_of(DType dtype, const std::vector<Expr>& shape, const std::vector<Expr>& strides) {
  Expr last = i64(0);
  for (size_t axis = 0; axis < shape.size(); ++axis)
    last = last + (cast(DType::I64, shape[axis]) - 1) * strides[axis];
  return (last + 1) * bits(dtype);
}

/// With `n` in place of each `n // k * k`, which is no larger.
std::vector<Expr> unrounded(std::vector<Expr> shape) {
  for (Expr& extent : shape) {
    const auto* product = extent.as<Binary>();
    const auto* quotient =
        product && product->op == BinaryOp::Mul ? product->a.as<Binary>() : nullptr;
    if (quotient && quotient->op == BinaryOp::Div && as_int(product->b) > 0 &&
        equal(quotient->b, product->b))
      extent = Expr(quotient->a);
  }
  return shape;
}

Arrangement arranged(const std::vector<Expr>& strides, DType type) {
  Arrangement result{{}, constant(type, 0)};
  for (const Expr& stride : strides)
    result.offset = result.offset + result.indices.emplace_back("i", type) * cast(type, stride);
  return result;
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

Buffer Builder::alias(std::string name, const Buffer& of, DType dtype, std::vector<Expr> shape,
                      std::vector<Expr> strides) {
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
  if (!strides.empty() && strides.size() != shape.size())
    refuse("'", name, "' has ", shape.size(), " axes but ", strides.size(), " strides");
  for (Expr& stride : strides) {
    require_usable(
        stride = cast(DType::I64, language::as_index(stride, cat("a stride of '", name, "'"))));
    if (as_int(stride).value_or(0) < 0) refuse("a stride of '", name, "' is negative: ", stride);
  }
  if (strides.empty() && aliases_.is_arranged(of))
    refuse("'", of->name, "' has strides, so a view of it needs them too");
  if (dtype == DType::Bool && of->dtype != DType::Bool) {
    refuse("'", of->name, "' holds ", of->dtype,
           ", and cannot be viewed as bool; compare it with zero");
  }
  if (shape.empty() || (strides.empty() && !are_equal(count(shape) * bits(dtype),
                                                      count(of->shape) * bits(of->dtype)))) {
    refuse("'", of->name, "' (", join(of->shape), ") cannot have the shape (", join(shape), ")",
           dtype == of->dtype ? "" : cat(" as ", dtype), ": the numbers of ",
           dtype == of->dtype ? "elements" : "bits", " are not plainly equal");
  }
  if (reducers_.contains(of))
    refuse("the reducer '", of->name, "' cannot be viewed; copy it to a fragment");
  Buffer storage = of;
  std::optional<Arrangement> arrangement;
  if (const Buffer memory = memory_of(of); !strides.empty() && !memory->is_all_memory) {
    if (!of.in(Scope::Global)) {
      arrangement = arranged(strides, DType::I32);
    } else {
      const Expr room = span_of(memory->dtype, memory->shape, memory->strides);
      if (definitions_.difference(span_of(dtype, unrounded(shape), strides), room).value_or(1) <=
          0) {
        if (const Buffer view = tensor_view(name, of, dtype, shape, strides)) return view;
      }
      // What may reach beyond the tensor goes through a flat view, which has its bounds.
      storage = tensor_view(name, of, dtype, {max(room / bits(dtype), 0)}, {i64(1)});
      arrangement = arranged(strides, DType::I64);
    }
  } else if (const Buffer view = tensor_view(name, of, dtype, shape, strides)) {
    return view;
  } else if (of.in(Scope::Global) && bits(dtype) != bits(of->dtype) && !memory->is_all_memory) {
    refuse("'", of->name,
           "' can be viewed as a type of another width only if it is dense and the new shape is "
           "known outside the kernel, or if strides are given");
  }
  Buffer result({std::move(name), dtype, of->scope, std::move(shape), std::move(strides)});
  aliases_.add(result, storage, arrangement);
  declare(result.id());
  return result;
}

bool Builder::is_known_on_host(const Expr& value) const {
  const auto kernel = std::ranges::find(frames_, FrameKind::Kernel, &Frame::kind);
  return !any_expr(value, [&](const Expr& e) {
    return e.as<Load>() || std::any_of(kernel, frames_.end(), [&](const Frame& frame) {
             return std::ranges::count(frame.names, e.id()) > 0;
           });
  });
}

/// A view of a dense tensor, or one with strides, is a tensor in its own right if the host can work
/// out its shape.
Buffer Builder::tensor_view(std::string name, const Buffer& of, DType dtype,
                            const std::vector<Expr>& shape, const std::vector<Expr>& strides) {
  const Buffer storage = memory_of(of);
  const auto is_dense = [](const Buffer& tensor) {
    return equal(tensor->strides,
                 Buffer({"", tensor->dtype, Scope::Global, tensor->shape})->strides);
  };
  const auto is_known = [&](const Expr& e) { return is_known_on_host(e); };
  if (!of.in(Scope::Global) || storage->is_all_memory ||
      (strides.empty() && !is_dense(aliases_.storage_of(of))) ||
      !std::ranges::all_of(shape, is_known) || !std::ranges::all_of(strides, is_known))
    return {};
  Buffer view({std::move(name), dtype, Scope::Global, shape, strides});
  const Buffer bytes = bits(dtype) == 4 ? Buffer(packed(*view, strides.empty())) : view;
  if (bits(dtype) == 4) aliases_.add(view, bytes);
  emit_on_host({loc_, Allocate{.buffer = bytes, .over = storage}});
  viewed_[bytes] = storage;
  declare(view.id());
  return view;
}

/// The buffer that owns the memory of this one.
Buffer Builder::memory_of(const Buffer& buffer) const {
  const Buffer storage = aliases_.storage_of(buffer);
  return viewed_.contains(storage) ? viewed_.at(storage) : storage;
}

Buffer Builder::tensor_at(std::string name, const Expr& pointer, DType dtype,
                          std::vector<Expr> shape, std::vector<Expr> strides) {
  if (!is_integer(pointer.dtype()) || bytes(pointer.dtype()) != 8)
    refuse("a pointer is a T.ptr or a 64-bit integer, but ", pointer, " is a ", pointer.dtype());
  if (shape.empty() || (!strides.empty() && strides.size() != shape.size())) {
    refuse("the tensor '", name, "' cannot have the shape (", join(shape), ") and the strides (",
           join(strides), ")");
  }
  for (Expr& extent : shape)
    extent = snapshot(name + "_size", language::as_index(extent, cat("a size of '", name, "'")));
  for (Expr& stride : strides)
    stride =
        snapshot(name + "_stride",
                 cast(DType::I64, language::as_index(stride, cat("a stride of '", name, "'"))));
  const Expr start = snapshot(name, cast(DType::I64, pointer));
  Buffer result({std::move(name), dtype, Scope::Global, std::move(shape), std::move(strides)});
  aliases_.add_at(result, start);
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
