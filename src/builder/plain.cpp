/// Functions of plain loops, which have no kernel.

#include "builder/builder.h"
#include "ir/operators.h"
#include "ir/traverse.h"

namespace tw {

void Builder::require_code(std::string_view what) const {
  if (!inside(FrameKind::Kernel))
    presume_plain(cat(what, " must be inside a kernel ('with T.Kernel')"));
}

void Builder::presume_plain(const std::string& otherwise) const {
  if (kernel_.thread) refuse(otherwise);
  if (!first_plain_) first_plain_ = {loc_, otherwise};
}

Stmt Builder::as_one_thread(const Stmt& body) {
  std::vector<Stmt> host;
  const Stmt work = rewrite<Allocate>(body, [&](const Allocate& op, const Stmt& s) {
    if (!op.buffer.in(Scope::Global)) return s;
    at(s.loc());
    for (const Expr& extent : op.buffer->shape) {
      const auto varies = [&](const Expr& e) {
        return e.as<Variable>() && !in_scope_.contains(e.id());
      };
      if (reads_memory(extent) || any_expr(extent, varies))
        refuse("the sizes of '", op.buffer->name, "' may depend on the function's own only");
    }
    host.push_back(s);
    return Stmt();
  });
  kernel_ = {Var("thread"), 1};
  host.push_back(
      finish_kernel({{Var("block")}, {i32(1)}, kernel_.thread, 1, work}, frames_.back().loc));
  return block(host);
}

}  // namespace tw
