#include "ir/world.h"

#include <algorithm>

#include "ir/operators.h"
#include "ir/traverse.h"

namespace tw {

const WorldVariables& world() {
  static const auto& variables = *new WorldVariables;
  return variables;
}

std::string to_string(Comparison comparison) {
  return std::array{"==", "!=", "<", "<=", ">", ">="}[static_cast<size_t>(comparison)];
}

Stmt without_marks(const Stmt& body) {
  return rewrite_stmts(body, [](const Stmt& s) {
    return is_instruction(s, Opcode::Publish) || is_instruction(s, Opcode::Observe) ? Stmt() : s;
  });
}

bool needs_team(const Function& function) {
  bool found = false;
  const std::function<void(const Expr&)> look = [&, all = world().all()](const Expr& e) {
    found = found || std::ranges::any_of(all, [&](const Var& var) { return e.same_as(var); });
  };
  const auto look_at_sizes = [&](const Buffer& buffer) {
    for (const Expr& extent : buffer->shape) for_each_expr(extent, look);
    for (const Expr& stride : buffer->strides) for_each_expr(stride, look);
  };
  for (const Parameter& parameter : function.parameters) {
    if (const auto* tensor = std::get_if<Buffer>(&parameter)) look_at_sizes(*tensor);
  }
  for_each<Allocate>(function.body, [&](const Allocate& op) { look_at_sizes(op.buffer); });
  for_each_expr(function.body, look);
  return found;
}

bool uses_library(const Function& lowered) {
  return any_stmt(lowered.body,
                  [](const Stmt& s) { return s.as<Launch>() && s.as<Launch>()->uses_library; });
}

Function with_peers(Function function, bool are_mapped) {
  const Var& is_mapped = world().is_mapped;
  function.body = rewrite<If>(function.body, [&](const If& op, const Stmt& s) {
    if (!uses(op.condition, is_mapped)) return s;
    const Expr taken = substitute(op.condition, {{is_mapped, boolean(are_mapped)}});
    return is_int(taken, 1) ? op.then_body : op.else_body;
  });
  return function;
}

}  // namespace tw
