#include "lower/code.h"

#include <algorithm>
#include <utility>

#include "ir/traverse.h"

namespace tw {

Var Code::let(std::string name, const Expr& value) {
  Var var(std::move(name), value.type());
  facts_.define(var, value);
  add(Let{var, value});
  return var;
}

Buffer Code::allocate(const Buffer& buffer) {
  add(Allocate{buffer});
  return buffer;
}

Buffer Code::local(std::string name, DType dtype, int64_t size) {
  return allocate({std::move(name), dtype, Scope::Local, {size}});
}

void Code::store(const Buffer& buffer, std::vector<Expr> indices, const Expr& value) {
  add(Store{buffer, std::move(indices), cast(buffer->dtype, value)});
}

void Code::run(Opcode opcode, std::vector<Expr> operands, Modifiers modifiers) {
  add(Instruction{opcode, std::move(operands), modifiers});
}

void Code::when(const Expr& condition, const std::function<void()>& then_body,
                const std::function<void()>& else_body) {
  if (is_int(condition, 1)) return then_body();
  if (is_int(condition, 0)) return else_body ? else_body() : void();
  const Stmt taken = capture(then_body);
  add(If{condition, taken, else_body ? capture(else_body) : Stmt()});
}

void Code::loop(std::string name, const Expr& extent, LoopKind kind,
                const std::function<void(const Var&)>& body) {
  const Var var(std::move(name), extent.type());
  facts_.define_index(var, extent);
  add(For{var, extent, capture([&] { body(var); }), kind});
}

void Code::parallel(const std::vector<int64_t>& shape,
                    const std::function<void(const std::vector<Expr>&)>& body) {
  std::vector<Var> vars;
  for (const int64_t extent : shape) {
    vars.emplace_back(cat('i', vars.size()));
    facts_.define_index(vars.back(), i32(extent));
  }
  add(Parallel{vars, i32s(shape), capture([&] { body({vars.begin(), vars.end()}); })});
}

void Code::parallel(const FragmentLayout& layout,
                    const std::function<void(const std::vector<Expr>&)>& body) {
  Parallel loop = *capture([&] { parallel(layout.shape(), body); }).as<Parallel>();
  loop.layout = layout;
  add(loop);
}

Stmt Code::capture(const std::function<void()>& body) {
  std::vector<Stmt> outer = std::exchange(stmts_, {});
  body();
  return block(std::exchange(stmts_, std::move(outer)));
}

Stmt add_leading_index(const Stmt& root, const Buffer& buffer, const Buffer& replacement,
                       const Expr& index) {
  const auto extended = [&](std::vector<Expr> indices) {
    indices.insert(indices.begin(), index);
    return indices;
  };
  const auto region = [&](Region& r) {
    if (r.buffer != buffer) return;
    r = {replacement, extended(r.origin), r.shape, r.axes};
    for (int& axis : r.axes) ++axis;
  };
  const Stmt loaded = rewrite_exprs(root, [&](const Expr& e) {
    if (const auto* op = e.as<Address>(); op && op->buffer == buffer)
      return address(replacement, extended(op->indices));
    const auto* op = e.as<Load>();
    return op && op->buffer == buffer ? load(replacement, extended(op->indices)) : e;
  });
  return rewrite_stmts(loaded, [&](const Stmt& s) -> Stmt {
    if (const auto* op = s.as<Store>(); op && op->buffer == buffer) {
      return {s.loc(), Store{replacement, extended(op->indices), op->value}};
    }
    if (const auto* op = s.as<Update>(); op && op->buffer == buffer) {
      Update update = *op;
      update.buffer = replacement;
      update.indices = extended(op->indices);
      return {s.loc(), update};
    }
    if (const auto* op = s.as<Copy>()) {
      Copy copy = *op;
      region(copy.source);
      region(copy.destination);
      return {s.loc(), copy};
    }
    if (const auto* op = s.as<Gemm>()) {
      Gemm gemm = *op;
      for (const auto input : gemm.inputs()) region(gemm.*input);
      return {s.loc(), gemm};
    }
    if (const auto* op = s.as<Await>()) {
      Await wait = *op;
      std::ranges::replace(wait.operands, buffer, replacement);
      return {s.loc(), wait};
    }
    return s;
  });
}

Stmt drop_allocations(const Stmt& root, const std::function<bool(const Buffer&)>& unwanted) {
  return rewrite<Allocate>(
      root, [&](const Allocate& op, const Stmt& s) { return unwanted(op.buffer) ? Stmt() : s; });
}

Buffer sibling(const Buffer& model, Scope scope, const std::vector<int64_t>& shape) {
  return Buffer(BufferInfo{.name = model->name,
                           .dtype = model->dtype,
                           .scope = scope,
                           .shape = i32s(shape),
                           .unguarded = model->unguarded});
}

Buffer storage_for(const Buffer& tile) {
  BufferInfo info = *sibling(tile, tile->scope, {tile.storage_size()});
  info.made_from = std::make_shared<const BufferInfo>(*tile);
  return Buffer(info);
}

Buffer in_memory(const Buffer& fragment) {
  return Buffer(BufferInfo{.name = fragment->name,
                           .dtype = fragment->dtype,
                           .scope = Scope::Shared,
                           .shape = fragment->shape,
                           .stands_in = true});
}

}  // namespace tw
