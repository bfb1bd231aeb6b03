/// The builder's parameters, frames, names and storage.

#include "builder/builder.h"

#include <algorithm>

#include "builder/arithmetic.h"
#include "builder/own_fragments.h"
#include "builder/returns.h"
#include "builder/sharing.h"
#include "builder/teams.h"
#include "check/check.h"
#include "check/threads.h"
#include "ir/traverse.h"
#include "ir/world.h"

namespace tw {
namespace {

using language::as_index;

constexpr size_t kDeepestNest = 200;
constexpr int64_t kMostThreads = 1024;
constexpr int64_t kLargestTile = int64_t{1} << 28;

/// Merges the Parallel loops that stand directly in `outer` into it, and makes the others serial.
Parallel flatten(Parallel outer) {
  const auto varies = [&](const Expr& extent) {
    return reads_memory(extent) ||
           std::ranges::any_of(outer.vars, [&](const Var& var) { return uses(extent, var); });
  };
  while (const auto* inner = outer.body.as<Parallel>()) {
    if (std::ranges::any_of(inner->extents, varies)) break;
    outer.vars.insert(outer.vars.end(), inner->vars.begin(), inner->vars.end());
    outer.extents.insert(outer.extents.end(), inner->extents.begin(), inner->extents.end());
    outer.body = Stmt(inner->body);
  }
  if (!outer.body) return outer;
  outer.body = rewrite<Parallel>(outer.body, [](const Parallel& op, const Stmt& s) {
    Stmt nest = op.body;
    for (size_t i = op.vars.size(); i-- > 0;)
      nest = {s.loc(), For{op.vars[i], op.extents[i], nest}};
    return nest;
  });
  return outer;
}

Expr trip_count(const Expr& start, const Expr& stop, const Expr& step) {
  if (as_int(step) < 0) return language::ceiling_divide(start - stop, 0 - step);
  if (as_int(step)) return language::ceiling_divide(stop - start, step);
  return select(eq(step, 0), step, language::ceiling_divide(stop - start, step));
}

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
  if (dtype != DType::E2M1) {
    Buffer buffer({std::move(name), dtype, Scope::Global, std::move(shape), std::move(strides)});
    declare(buffer.id());
    return buffer;
  }
  if (!strides.empty() || as_int(shape.back()).value_or(0) % 2 != 0) {
    refuse("'", name,
           "' holds two 4-bit floats in a byte, so it must be dense and its last axis even");
  }
  Buffer values({name, dtype, Scope::Global, shape});
  // A dynamic size must stay linear, to be read from the bytes' own.
  const auto* doubled = shape.back().as<Binary>();
  const bool is_multiple =
      doubled && doubled->op == BinaryOp::Mul && as_int(doubled->b).value_or(1) % 2 == 0;
  shape.back() = is_multiple ? doubled->a * (doubled->b / 2) : shape.back() / 2;
  aliases_.add(values, tensor(std::move(name), DType::E2M1x2, std::move(shape), {}));
  declare(values.id());
  return values;
}

Buffer Builder::tensor(BufferInfo info) {
  for (const Expr& extent : info.shape) in_scope_.insert(extent.id());
  Buffer buffer(std::move(info));
  declare(buffer.id());
  return buffer;
}

Var Builder::scalar(std::string name, DType dtype) {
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

std::vector<Var> Builder::begin_kernel(const std::vector<std::string>& names,
                                       std::vector<Expr> grid, int64_t threads, int blocks_per_sm) {
  if (inside(FrameKind::Kernel)) refuse("a kernel cannot be launched inside another");
  if (grid.empty() || grid.size() > 3) refuse("a grid has one to three axes, not ", grid.size());
  if (threads < 1 || threads > kMostThreads) {
    refuse("a block has 1 to ", kMostThreads, " threads, not ", threads);
  }
  for (Expr& extent : grid) {
    extent = as_index(extent, "the size of a grid");
    require_usable(extent);
    if (as_int(extent) && extent.dtype() != DType::I32)
      refuse("a grid of ", extent, " is too large");
    extent = as_int(extent).value_or(0) < 0 ? i32(0) : cast(DType::I32, extent);
  }

  if (is_plain()) throw CompileError(first_plain_->loc, first_plain_->text);

  open(FrameKind::Kernel, nullptr);
  std::vector<Var> blocks = declare_indices(names);
  kernel_ = {declare_indices({"thread"}).front(), threads, i64(0), i64(1)};
  for (size_t axis = 0; axis < grid.size(); ++axis) {
    kernel_.block = kernel_.block + cast(DType::I64, blocks[axis]) * kernel_.blocks;
    kernel_.blocks = kernel_.blocks * cast(DType::I64, max(grid[axis], 0));
  }
  frames_.back().close = [=, this, loc = loc_](const Stmt& body) -> Stmt {
    return finish_kernel({blocks, grid, kernel_.thread, static_cast<int>(threads), body,
                          kernel_.sources, blocks_per_sm},
                         loc);
  };
  // Whatever is computed from the indices is then wide enough too.
  for (Var& index : blocks) {
    if (has_long_axis_) index = Var::from(bind(index.name(), cast(DType::I64, index)));
  }
  return blocks;
}

Stmt Builder::finish_kernel(Kernel kernel, const SourceLoc& loc) {
  kernel.body =
      aliases_.resolve(block({initialize_barriers(), remove_returns(kernel), kernel_.ending}));
  if (!lenient_) check_kernel(kernel);
  BufferMap escaping;
  for (const Buffer& tile : kernel_.escaping) {
    BufferInfo info = *aliases_.storage_of(tile);
    info.escapes = true;
    escaping.try_emplace(aliases_.storage_of(tile), info);
  }
  kernel.body = replace_buffers(kernel.body, escaping);
  kernel.body = honour_layouts(kernel, kernel_.fragment_layouts, kernel_.loop_layouts);
  kernel.body = form_teams(kernel);
  kernel.body = settle_own_fragments(kernel, reducers_);
  if (!lenient_) check_threads(kernel);
  return {loc, kernel};
}

void Builder::place(const Buffer& fragment, Ownership wish) {
  require_usable(fragment);
  wish.loc = loc_;
  if (fragment.in(Scope::Fragment)) kernel_.fragment_layouts[fragment] = std::move(wish);
}

void Builder::place_loop(const Var& first, Ownership wish) {
  wish.loc = loc_;
  kernel_.loop_layouts[first] = std::move(wish);
}

std::vector<Var> Builder::begin_parallel(const std::vector<std::string>& names,
                                         std::vector<Expr> extents) {
  require_kernel("a Parallel loop");
  if (extents.empty()) refuse("a Parallel loop needs at least one extent");
  for (Expr& extent : extents) {
    extent = as_index(extent, "the extent of a loop");
    require_usable(extent);
    if (as_int(extent) && extent.dtype() != DType::I32) {
      refuse("a Parallel loop of ", *as_int(extent), " iterations is too long");
    }
    extent = cast(DType::I32, reads_memory(extent) ? snapshot("extent", extent) : extent);
  }
  const bool outermost = !inside(FrameKind::Parallel);
  const bool empty =
      std::ranges::any_of(extents, [](const Expr& e) { return as_int(e).value_or(1) <= 0; });
  open(FrameKind::Parallel, nullptr);
  std::vector<Var> vars = declare_indices(names);
  frames_.back().close = [=, loc = loc_](const Stmt& body) -> Stmt {
    if (empty || !body) return {};
    const Parallel loop{vars, extents, body};
    return {loc, outermost ? flatten(loop) : loop};
  };
  return vars;
}

Expr Builder::begin_for(const std::string& name, Expr start, Expr stop, Expr step, LoopKind kind,
                        int stages, int splits) {
  DType type = has_long_axis_ ? DType::I64 : DType::I32;
  for (Expr* bound : {&start, &stop, &step}) {
    *bound = as_index(*bound, "the bound of a loop");
    require_usable(*bound);
    type = language::promote(type, bound->dtype());
  }
  if (is_int(step, 0)) refuse("the step of a loop cannot be zero");
  if (stages < 0) refuse("num_stages cannot be negative, but is ", stages);
  if (splits < 0 || splits > 8) refuse("splits must be from 1 to 8, but is ", splits);
  const auto length = definitions_.difference(stop, start);
  start = cast(type, reads_memory(start) ? snapshot(name + "_start", start) : start);
  step = cast(type, reads_memory(step) ? snapshot(name + "_step", step) : step);
  Expr extent = length ? trip_count(constant(type, 0), constant(type, *length), step)
                       : trip_count(start, cast(type, stop), step);
  if (as_int(extent).value_or(0) < 0) extent = constant(type, 0);
  if (kind == LoopKind::Unrolled && !as_int(extent)) kind = LoopKind::Serial;
  if (!inside(FrameKind::Kernel) || inside(FrameKind::Parallel)) stages = 0;

  const bool counts = is_int(start, 0) && is_int(step, 1);
  const Var var(counts ? name : name + "_trip", type);
  open(FrameKind::For, [=, loc = loc_](const Stmt& body) -> Stmt {
    return body ? Stmt(loc, For{var, extent, body, kind, stages, splits}) : Stmt();
  });
  declare(var.id());
  return counts ? Expr(var) : bind(name, compact(start + var * step));
}

void Builder::begin_if(const Expr& given) {
  const Expr condition = compact(given);
  require_usable(condition);
  const Expr test = language::truth(condition);
  open(FrameKind::Then, [test, loc = loc_](const Stmt& body) -> Stmt {
    return body ? Stmt(loc, If{test, body}) : Stmt();
  });
  frames_.back().condition = test;
}

void Builder::begin_else() {
  Frame& frame = frames_.back();
  ensure(frame.kind == FrameKind::Then, "an else without an if");
  frame.kind = FrameKind::Else;
  frame.close = [test = frame.condition, then = block(std::exchange(frame.stmts, {})),
                 loc = frame.loc](const Stmt& body) -> Stmt {
    if (then) return {loc, If{test, then, body}};
    return body ? Stmt(loc, If{negation(test), body}) : Stmt();
  };
  for (const void* id : std::exchange(frame.names, {})) in_scope_.erase(id);
}

void Builder::begin_while() {
  require_kernel("a while loop");
  open(FrameKind::While, nullptr);
}

void Builder::test_while(const Expr& condition) {
  require_usable(condition);
  Expr test = language::truth(condition);
  if (is_int(test, 1)) refuse("the condition of this while loop is always true");
  if (!frames_.back().stmts.empty()) {
    emit({loc_, If{negation(test), {loc_, Jump{true}}}});
    test = boolean(true);
  }
  frames_.back().close = [test, loc = loc_](const Stmt& body) -> Stmt {
    return is_int(test, 0) ? Stmt() : Stmt(loc, While{test, body});
  };
}

void Builder::end() {
  ensure(frames_.size() > 1, "an end without a beginning");
  const Frame frame = std::move(frames_.back());
  frames_.pop_back();
  for (const void* id : frame.names) in_scope_.erase(id);
  Stmt body = block(frame.stmts);
  // A jump never leaves a Parallel, so it is given a loop of one turn to leave.
  if (frame.continued) body = {frame.loc, For{Var("once"), i32(1), body}};
  emit(block({block(frame.before), frame.close(body), block(frame.after)}));
}

void Builder::jump(bool leaves_loop) {
  const std::string_view word = leaves_loop ? "'break'" : "'continue'";
  require_kernel(word);
  auto frame = frames_.rbegin();
  while (frame->kind == FrameKind::Then || frame->kind == FrameKind::Else) ++frame;
  if (frame->kind == FrameKind::Kernel) refuse(word, " needs a loop inside the kernel");
  if (frame->kind == FrameKind::Parallel) {
    if (leaves_loop) refuse("'break' cannot leave a Parallel loop, whose iterations have no order");
    frame->continued = true;
  }
  emit({loc_, Jump{leaves_loop}});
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

void Builder::store(const Buffer& buffer, const std::vector<Expr>& indices, const Expr& given) {
  require_code(cat("a store to '", buffer->name, "'"));
  const Expr value = compact(given);
  const Expr element = read_element(buffer, indices);
  require_usable(element);
  require_usable(value);
  if (reducers_.contains(buffer) && inside(FrameKind::Parallel))
    return store_to_reducer(element, value);
  emit({loc_, Store{buffer, element.as<Load>()->indices, cast(buffer->dtype, value)}});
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
  for (const std::string& name : names) declare(vars.emplace_back(name).id());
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
