#include "analysis/constants.h"

#include "ir/traverse.h"

namespace tw {

Constants::Constants(const Stmt& body, const Expr& only) {
  if (only) names_.insert(only.id());
  for_each<For>(body, [&](const For& loop) {
    if (!only && loop.loop_kind == LoopKind::Unrolled) names_.insert(loop.var.id());
  });
  for_each<Let>(body, [&](const Let& let) {
    if (has(let.value)) names_.insert(let.var.id());
  });
}

bool Constants::has(const Expr& e) const {
  return !any_expr(e, [&](const Expr& part) {
    return part.as<Load>() || (part.as<Variable>() && !names_.contains(part.id()));
  });
}

}  // namespace tw
