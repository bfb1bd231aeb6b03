#include "builder/aliases.h"

#include "ir/operators.h"
#include "ir/traverse.h"

namespace tw {
namespace {

Expr exists(const Buffer& alias, const std::vector<Expr>& indices) {
  return alias.in(Scope::Global) ? in_bounds(alias, indices) : boolean(true);
}

}  // namespace

std::vector<Expr> Aliases::place(const Buffer& alias, const std::vector<Expr>& indices) const {
  const Buffer& storage = storage_.at(alias);
  const DType type = alias.in(Scope::Global) ? DType::I64 : DType::I32;
  Expr number = constant(type, 0);
  for (int axis = 0; axis < alias.rank(); ++axis) {
    number = number * cast(type, alias->shape[axis]) + cast(type, indices[axis]);
  }
  std::vector<Expr> result(storage.rank());
  for (int axis = storage.rank() - 1; axis >= 0; --axis) {
    const Expr extent = cast(type, storage->shape[axis]);
    result[axis] = axis == 0 ? number : number % extent;
    number = number / extent;
  }
  return result;
}

Stmt Aliases::resolve(const Stmt& body) const {
  if (storage_.empty()) return body;
  const Stmt loaded = rewrite_exprs(body, [&](const Expr& e) {
    const auto* op = e.as<Load>();
    if (!op || !contains(op->buffer)) return e;
    const Expr element = load(storage_of(op->buffer), place(op->buffer, op->indices));
    return select(exists(op->buffer, op->indices), bitcast(e.dtype(), element),
                  constant(e.type(), 0));
  });
  return rewrite_stmts(loaded, [&](const Stmt& s) {
    const auto redirect = [&](auto op) -> Stmt {
      if (!contains(op.buffer)) return s;
      const Expr inside = exists(op.buffer, op.indices);
      op.indices = place(op.buffer, op.indices);
      op.buffer = storage_of(op.buffer);
      op.value = bitcast(op.buffer->dtype, op.value);
      const Stmt result(s.loc(), op);
      return is_int(inside, 1) ? result : Stmt(s.loc(), If{inside, result});
    };
    if (const auto* op = s.as<Update>()) return redirect(*op);
    return s.as<Store>() ? redirect(*s.as<Store>()) : s;
  });
}

}  // namespace tw
