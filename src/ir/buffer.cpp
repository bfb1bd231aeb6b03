#include "ir/buffer.h"

#include <algorithm>
#include <array>
#include <atomic>
#include <numeric>

#include "ir/operators.h"
#include "support/error.h"
#include "support/integer.h"

namespace tw {
namespace {

std::atomic<uint64_t> next_buffer;

/// In int64, since the product of int32 sizes need not fit one.
std::vector<Expr> dense_strides(const std::vector<Expr>& shape) {
  std::vector<Expr> strides(shape.size(), i64(1));
  for (size_t axis = shape.size() - 1; axis > 0; --axis) {
    strides[axis - 1] = strides[axis] * cast(DType::I64, shape[axis]);
  }
  return strides;
}

}  // namespace

Buffer::Buffer(BufferInfo info) {
  ensure(!info.shape.empty(), "the buffer ", info.name, " has no axes");
  if (info.scope == Scope::Global && info.strides.empty()) info.strides = dense_strides(info.shape);
  Buffer registers;
  if (info.fragment) {
    registers = Buffer(BufferInfo{.name = info.name,
                                  .dtype = info.dtype,
                                  .scope = Scope::Local,
                                  .shape = {i32(info.fragment->slots())},
                                  .unguarded = info.unguarded,
                                  .made_from = std::make_shared<const BufferInfo>(info),
                                  .first_thread = info.first_thread});
  }
  node_ = std::make_shared<const Node>(Node{std::move(info), next_buffer++, registers.node_});
}

Buffer Buffer::registers() const {
  ensure(node_->registers != nullptr, node_->info.name, " is no fragment with a layout");
  Buffer array;
  array.node_ = node_->registers;
  return array;
}

Buffer::Buffer(std::string name, DType dtype, Scope scope, const std::vector<int64_t>& shape)
    : Buffer(BufferInfo{std::move(name), dtype, scope, i32s(shape)}) {}

std::vector<int64_t> Buffer::static_shape() const {
  std::vector<int64_t> result;
  for (const Expr& extent : node_->info.shape) {
    ensure(as_int(extent).has_value(), "the shape of ", node_->info.name, " is not constant");
    result.push_back(*as_int(extent));
  }
  return result;
}

int64_t Buffer::storage_size() const {
  const BufferInfo& info = node_->info;
  if (info.fragment) return info.fragment->slots();
  std::vector<int64_t> shape = static_shape();
  if (!info.panels) return product(shape);
  shape.resize(shape.size() - 2);
  return product(shape) * info.panels->matrix_size();
}

Region Region::whole(const Buffer& buffer) {
  std::vector<int> axes(buffer.rank());
  std::iota(axes.begin(), axes.end(), 0);
  return {buffer, std::vector<Expr>(buffer.rank(), i32(0)), buffer.static_shape(), axes};
}

bool Region::is_whole() const {
  for (int axis = 0; axis < buffer.rank(); ++axis) {
    if (!is_int(origin[axis], 0) || !is_int(buffer->shape[axis], extent_on(axis))) return false;
  }
  return true;
}

std::vector<Expr> Region::at(const std::vector<Expr>& coordinates) const {
  std::vector<Expr> indices = origin;
  for (int i = 0; i < rank(); ++i) {
    indices[axes[i]] = index_binary(BinaryOp::Add, origin[axes[i]], coordinates[i]);
  }
  return indices;
}

Region Region::part(const std::vector<Expr>& corner, std::vector<int64_t> extents) const {
  return {buffer, at(corner), std::move(extents), axes};
}

int64_t Region::extent_on(int buffer_axis) const {
  const auto found = std::ranges::find(axes, buffer_axis);
  return found == axes.end() ? 1 : shape[found - axes.begin()];
}

std::string to_string(Scope scope) {
  constexpr std::array kNames{"global", "shared", "fragment", "local"};
  return kNames[static_cast<size_t>(scope)];
}

}  // namespace tw
