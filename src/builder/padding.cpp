#include "builder/padding.h"

#include "builder/loops.h"
#include "ir/operators.h"
#include "ir/traverse.h"

namespace tw {

Stmt pad_tensors(const Stmt& body, const std::map<Buffer, Expr>& paddings) {
  if (paddings.empty()) return body;
  const Stmt loops = rewrite<Copy>(body, [&](const Copy& copy, const Stmt& s) {
    return paddings.contains(copy.source.buffer) ? element_by_element(s) : s;
  });
  return rewrite_exprs(loops, [&](const Expr& e) {
    const auto* op = e.as<Load>();
    if (!op || !paddings.contains(op->buffer)) return e;
    return select(in_bounds(op->buffer, op->indices), e, paddings.at(op->buffer));
  });
}

}  // namespace tw
