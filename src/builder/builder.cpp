/// The builder's parameters, frames, names and storage.

#include "builder/builder.h"

#include <algorithm>
#include <span>

#include "analysis/effects.h"
#include "builder/arithmetic.h"
#include "builder/sharing.h"
#include "ir/traverse.h"
#include "ir/world.h"

namespace tw {
namespace {

using language::as_index;

constexpr size_t kDeepestNest = 200;
constexpr int64_t kLargestTile = int64_t{1} << 28;

}  // namespace

Builder::Builder(std::string name, const SourceLoc& loc) : name_(std::move(name)), loc_(loc) {
  for (const Var& var : world().all()) in_scope_.insert(var.id());
  open(FrameKind::Function, nullptr);
}

Buffer Builder::tensor(std::string name, DType dtype, std::vector<Expr> shape,
                       std::vector<Expr> strides) {
  if (frames_.size() > 1) {
    refuse("the tensor '", name, "' must be declared outside kernels and run-time control flow");
  }
  if (shape.empty()) refuse("the tensor '", name, "' needs at least one axis; use the shape (1,)");
  if (!strides.empty() && strides.size() != shape.size()) {
    refuse("the tensor '", name, "' has ", shape.size(), " axes but ", strides.size(), " strides");
  }
  const auto accept = [&](const Expr& given, std::string_view what) {
    const Expr size = as_index(given, cat(what, " of '", name, "'"));
    if (as_int(size).value_or(0) < 0) refuse(what, " of '", name, "' is negative: ", size);
    for_each_expr(size, [&](const Expr& e) {
      if (e.as<Variable>()) in_scope_.insert(e.id());
    });
    require_usable(size);
    return size;
  };
  for (Expr& extent : shape) {
    extent = accept(extent, "a size");
    has_long_axis_ |= extent.dtype() == DType::I64;
  }
  for (Expr& stride : strides) stride = cast(DType::I64, accept(stride, "a stride"));
  if (bits(dtype) != 4) {
    Buffer buffer({std::move(name), dtype, Scope::Global, std::move(shape), std::move(strides)});
    declare(buffer.id());
    return buffer;
  }
  Buffer values({name, dtype, Scope::Global, shape, strides});
  const Buffer bytes(packed(*values, strides.empty()));
  aliases_.add(values, bytes);
  declare(bytes.id());
  declare(values.id());
  return values;
}

/// The bytes that hold a tensor of 4-bit elements.
BufferInfo Builder::packed(BufferInfo tensor, bool is_dense) const {
  const auto halve = [&](Expr& e) {
    if (as_int(e).value_or(0) % 2 != 0 || !is_int(tensor.strides.back(), 1)) {
      refuse("'", tensor.name, "' holds two elements in a byte, so its last axis must be ",
             "contiguous, and that axis and the other strides even");
    }
    e = e / 2;
  };
  halve(tensor.shape.back());
  for (Expr& stride : std::span(tensor.strides).first(is_dense ? 0 : tensor.shape.size() - 1))
    halve(stride);
  if (is_dense) tensor.strides.clear();
  tensor.dtype = tensor.dtype == DType::I4 ? DType::I8 : DType::E2M1x2;
  tensor.holds_pairs = true;
  return tensor;
}

Buffer Builder::tensor(BufferInfo info) {
  for (const Expr& extent : info.shape) in_scope_.insert(extent.id());
  Buffer buffer(std::move(info));
  declare(buffer.id());
  return buffer;
}

Var Builder::scalar(std::string name, DType dtype) {
  if (dtype == DType::I4) refuse("the parameter '", name, "' cannot be an int4; pass an int8");
  Var var(std::move(name), dtype);
  in_scope_.insert(var.id());
  return var;
}

Function Builder::finish(std::vector<Parameter> parameters) {
  ensure(frames_.size() == 1, "a frame of ", name_, " is still open");
  const Frame& frame = frames_.back();
  for (Parameter& parameter : parameters) {
    if (auto* tensor = std::get_if<Buffer>(&parameter)) *tensor = aliases_.storage_of(*tensor);
  }
  std::vector<Stmt> body;
  for (const auto& [dtype, memory] : aliases_.memories())
    body.emplace_back(frame.loc, Allocate{memory});
  body.push_back(is_plain() ? as_one_thread(block(frame.stmts)) : block(frame.stmts));
  return {name_, std::move(parameters), block(body), frame.loc, pointers_};
}

void Builder::end() {
  ensure(frames_.size() > 1, "an end without a beginning");
  const Frame frame = std::move(frames_.back());
  frames_.pop_back();
  for (const void* id : frame.names) in_scope_.erase(id);
  Stmt body = block(frame.stmts);
  // A jump never leaves a Parallel, so it is given a loop of one iteration to leave.
  if (frame.continued) body = {frame.loc, For{Var("once"), i32(1), body}};
  emit(block({block(frame.before), frame.close(body), block(frame.after)}));
}

Expr Builder::snapshot(const std::string& name, const Expr& value) {
  if (value.as<IntImm>() || value.as<FloatImm>() || value.as<Variable>()) return value;
  // Outside kernels nothing can change, so the expression itself serves: in shapes, in grids, and
  // in kernels, which then compute floats for themselves.
  if (!inside(FrameKind::Kernel) && !reads_memory(value)) return value;
  return bind(name, compact(value));
}

Expr Builder::compact(const Expr& value) {
  if (!inside(FrameKind::Kernel)) return value;
  return name_repeated_parts(value, [&](const Expr& part) { return bind("part", part); });
}

Expr Builder::bind(const std::string& name, const Expr& value) {
  require_usable(value);
  const Var var(name, value.type());
  emit({loc_, Let{var, value}});
  declare(var.id());
  definitions_.add(var, value);
  return var;
}

Buffer Builder::allocate(std::string name, DType dtype, Scope scope, std::vector<Expr> shape) {
  if (scope == Scope::Global) {
    if (inside(FrameKind::Kernel)) refuse("global scratch must be allocated outside kernels");
  } else if (scope == Scope::Local) {
    require_code("a local buffer");
  } else {
    require_kernel(cat("a ", scope, " buffer"));
    if (inside(FrameKind::Parallel)) {
      refuse("a ", scope, " buffer belongs to the whole block, so it cannot be allocated inside a ",
             "Parallel loop");
    }
  }
  if (shape.empty()) shape = {i32(1)};
  int64_t size = 1;
  for (Expr& extent : shape) {
    extent = as_index(extent, cat("a size of '", name, "'"));
    require_usable(extent);
    if (scope == Scope::Global) continue;
    if (as_int(extent).value_or(0) < 1) {
      refuse("the sizes of the ", scope, " buffer '", name,
             "' must be positive constants, but one is ", extent);
    }
    size *= std::min(*as_int(extent), kLargestTile + 1);
    if (size > kLargestTile) {
      refuse("the ", scope, " buffer '", name, "' has more than ", kLargestTile, " elements");
    }
  }
  return allocate({std::move(name), dtype, scope, std::move(shape)});
}

Buffer Builder::allocate(BufferInfo info) {
  Buffer buffer(std::move(info));
  emit({loc_, Allocate{buffer}});
  declare(buffer.id());
  return buffer;
}

namespace {

/// `a[n] = x if c else a[n]` appends to a thread's list, and must not mind if that is full.
const Select* as_append(const Expr& value, const Expr& element) {
  const Load& place = *element.as<Load>();
  if (!place.buffer.in(Scope::Local) || std::ranges::none_of(place.indices, reads_memory))
    return nullptr;
  const DType own = element.dtype();
  const Expr& wide = value.as<Cast>() && value.dtype() == own ? value.as<Cast>()->value : value;
  const bool holds_all =
      is_integer(own) && is_integer(wide.dtype()) && bytes(wide.dtype()) >= bytes(own);
  const auto* choice = wide.as<Select>();
  const Expr unchanged = holds_all ? cast(wide.dtype(), element) : element;
  return choice && equal(choice->if_false, unchanged) ? choice : nullptr;
}

}  // namespace

void Builder::store(const Buffer& buffer, const std::vector<Expr>& indices, const Expr& given) {
  require_code(cat("a store to '", buffer->name, "'"));
  const Expr value = compact(given);
  const Expr element = read_element(buffer, indices);
  require_usable(element);
  require_usable(value);
  if (reducers_.contains(buffer) && inside(FrameKind::Parallel))
    return store_to_reducer(element, value);
  const std::vector<Expr>& place = element.as<Load>()->indices;
  const auto storing = [&](const Expr& x) {
    return Stmt(loc_, Store{buffer, place, cast(buffer->dtype, x)});
  };
  const Select* choice = as_append(value, element);
  emit(choice ? Stmt(loc_, If{choice->condition, storing(choice->if_true)}) : storing(value));
}

void Builder::open(FrameKind kind, std::function<Stmt(const Stmt&)> close) {
  if (frames_.size() > kDeepestNest)
    refuse("loops and branches are nested more than ", kDeepestNest, " deep");
  frames_.push_back({kind, loc_, std::move(close)});
}

bool Builder::inside(FrameKind kind) const {
  return std::ranges::any_of(frames_, [&](const Frame& frame) { return frame.kind == kind; });
}

void Builder::emit(const Stmt& s) {
  if (!s) return;
  frames_.back().stmts.push_back(s);
  ++emitted_;
}

/// Before the kernel that is being built.
void Builder::emit_on_host(const Stmt& s) {
  std::prev(std::ranges::find(frames_, FrameKind::Kernel, &Frame::kind))->stmts.push_back(s);
}

void Builder::declare(const void* id) {
  in_scope_.insert(id);
  frames_.back().names.push_back(id);
}

std::vector<Var> Builder::declare_indices(const std::vector<std::string>& names) {
  std::vector<Var> vars;
  for (const std::string& name : names) {
    declare(vars.emplace_back(name).id());
    definitions_.add_counter(vars.back());
  }
  return vars;
}

void Builder::require_kernel(std::string_view what) const {
  if (!inside(FrameKind::Kernel)) refuse(what, " must be inside a kernel ('with T.Kernel')");
}

void Builder::require_usable(const Expr& root) const {
  const bool on_host = !inside(FrameKind::Kernel);
  for_each_expr(root, [&](const Expr& e) {
    if (const auto* var = e.as<Variable>(); var && !in_scope_.contains(e.id())) {
      refuse("'", var->name,
             "' has no value here: it belongs to a loop, branch or kernel that has ",
             "ended, or is a dynamic size that no tensor has");
    }
    if (const auto* element = e.as<Load>()) {
      require_code(cat("a read of '", element->buffer->name, "'"));
      require_usable(element->buffer);
    }
    if (const auto* choice = e.as<Select>()) {
      const auto is_atomic = [&](const Expr& part) {
        return part.as<Load>() && atomic_results_.contains(part.as<Load>()->buffer);
      };
      if (!atomic_results_.empty() &&
          (any_expr(choice->if_true, is_atomic) || any_expr(choice->if_false, is_atomic))) {
        refuse(
            "an atomic operation in an arm of a choice would always happen; put it under an 'if'");
      }
    }
    if (on_host && is_float(e.dtype()) && !is_plain()) {
      presume_plain(
          cat("sizes and conditions outside a kernel must be computed from integers, but ", e,
              " is a ", e.dtype()));
    }
  });
}

void Builder::require_usable(const Buffer& buffer) const {
  if (!in_scope_.contains(buffer.id())) {
    refuse("'", buffer->name, "' is used outside the loop, branch or kernel that allocated it");
  }
}

void Builder::require_usable(const View& view) const {
  require_usable(view.buffer);
  for (const Expr& index : view.origin) require_usable(index);
  for (const Expr& extent : view.extents) {
    if (extent) require_usable(extent);
  }
}

}  // namespace tw
