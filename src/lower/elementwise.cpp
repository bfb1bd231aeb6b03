#include "lower/elementwise.h"

#include "ir/traverse.h"
#include "lower/code.h"

namespace tw {
namespace {

using Body = std::function<void(const std::vector<Expr>&)>;

void serial_nest(Code& code, const std::vector<int64_t>& shape, std::vector<Expr> point,
                 const Body& body) {
  if (point.size() == shape.size()) return body(point);
  code.loop("i", i32(shape[point.size()]), LoopKind::Serial, [&](const Var& i) {
    point.push_back(i);
    serial_nest(code, shape, point, body);
  });
}

void for_each_element(Code& code, const std::vector<int64_t>& shape, bool is_private,
                      const Body& body) {
  if (is_private || shape.empty()) return serial_nest(code, shape, {}, body);
  code.parallel(shape, body);
}

/// What a tile operation reads to find its place is read once, before it writes anything.
Region pinned(Region region, Code& code) {
  for (Expr& index : region.origin) {
    if (reads_memory(index)) index = code.let("origin", index);
  }
  return region;
}

Stmt as_loop(const Fill& fill, const SourceLoc& loc, Facts& facts) {
  Code code(loc, facts);
  const Region to = pinned(fill.destination, code);
  const Expr value = reads_memory(fill.value) ? code.let("value", fill.value) : fill.value;
  for_each_element(code, to.shape, to.buffer.in(Scope::Local),
                   [&](const std::vector<Expr>& i) { code.store(to.buffer, to.at(i), value); });
  return code.finish();
}

}  // namespace

Stmt as_loop(const Copy& copy, const SourceLoc& loc, Facts& facts) {
  Code code(loc, facts);
  const Region& from = copy.source;
  const Region& to = copy.destination;
  const bool is_private = from.buffer.in(Scope::Local) || to.buffer.in(Scope::Local);
  for_each_element(code, to.shape, is_private, [&](const std::vector<Expr>& i) {
    code.store(to.buffer, to.at(i), load(from.buffer, from.at(i)));
  });
  return rewrite<Parallel>(code.finish(), [&](Parallel loop, const Stmt& s) {
    loop.wish = copy.wish;
    return Stmt(s.loc(), loop);
  });
}

Stmt as_store(const Update& update, const SourceLoc& loc) {
  const Expr old = load(update.buffer, update.indices);
  Expr next =
      update.kind == UpdateKind::Combine ? binary(update.op, old, update.value) : update.value;
  if (update.kind == UpdateKind::Swap) {
    const DType raw = unsigned_like(old.dtype());
    next = select(eq(bitcast(raw, old), bitcast(raw, update.expected)), next, old);
  }
  return block({update.previous ? Stmt(loc, Store{update.previous, {i32(0)}, old}) : Stmt(),
                update.kind == UpdateKind::Read
                    ? Stmt()
                    : Stmt(loc, Store{update.buffer, update.indices, next})});
}

Stmt as_loop(const Instruction& copy, const SourceLoc& loc, Facts& facts) {
  const Address& to = *copy.operands[0].as<Address>();
  const Address& from = *copy.operands[1].as<Address>();
  Code code(loc, facts);
  code.unrolled("e", copy.modifiers.count / bytes(to.buffer->dtype), [&](const Var& e) {
    const auto further = [&](std::vector<Expr> indices) {
      indices.back() = index_binary(BinaryOp::Add, indices.back(), e);
      return indices;
    };
    code.store(to.buffer, further(to.indices),
               select(ne(copy.operands[2], 0), load(from.buffer, further(from.indices)),
                      constant(to.buffer->dtype, 0)));
  });
  return code.finish();
}

Stmt as_loop(const Gemm& gemm, const SourceLoc& loc, Facts& facts, LoopKind along_k) {
  Code code(loc, facts);
  const Region& c = gemm.c;
  const DType dtype = c.buffer->dtype;
  const auto element = [&](const Region& r, const Expr& row, const Expr& column, bool transposed) {
    return cast(dtype, load(r.buffer, transposed ? r.at({column, row}) : r.at({row, column})));
  };
  code.when(gemm.clear, [&] { code.add(as_loop(Fill{c, constant(dtype, 0)}, loc, facts)); });
  code.loop("k", i32(gemm.k()), along_k, [&](const Var& k) {
    code.parallel(c.shape, [&](const std::vector<Expr>& i) {
      code.store(c.buffer, c.at(i),
                 load(c.buffer, c.at(i)) + element(gemm.a, i[0], k, gemm.transpose_a) *
                                               element(gemm.b, k, i[1], gemm.transpose_b));
    });
  });
  return code.finish();
}

Stmt lower_elementwise(const Stmt& body, Facts& facts, bool (*keep)(const Copy&)) {
  return rewrite_stmts(body, [&](const Stmt& s) {
    Code code(s.loc(), facts);
    if (const auto* fill = s.as<Fill>()) {
      code.add(as_loop(*fill, s.loc(), facts));
    } else if (const auto* op = s.as<Copy>()) {
      Copy copy = *op;
      for (Region* region : {&copy.source, &copy.destination}) *region = pinned(*region, code);
      code.add(keep(copy) ? Stmt(s.loc(), copy) : as_loop(copy, s.loc(), facts));
    } else if (const auto* product = s.as<Gemm>()) {
      Gemm gemm = *product;
      for (const auto operand : gemm.operands()) gemm.*operand = pinned(gemm.*operand, code);
      if (reads_memory(gemm.clear)) gemm.clear = code.let("clear", gemm.clear);
      code.add(gemm);
    } else {
      code.add(s);
    }
    return code.finish();
  });
}

}  // namespace tw
