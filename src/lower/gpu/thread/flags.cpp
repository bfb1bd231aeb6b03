#include "lower/gpu/thread/flags.h"

#include "ir/operators.h"
#include "ir/traverse.h"

namespace tw {
namespace {

constexpr int64_t kFarFromOverflow = 1 << 30;

/// Whether this node, leaving its operands aside, is cheap and defined wherever it is evaluated.
bool is_harmless(const Expr& e, const Facts& facts) {
  if (const auto* op = e.as<Load>()) {
    return op->buffer.in(Scope::Local) &&
           facts.range(op->indices[0]).within(0, op->buffer.storage_size() - e.type().lanes);
  }
  const auto* op = e.as<Binary>();
  if (!op) return e.as<Variable>() || e.as<IntImm>() || e.as<FloatImm>();
  if (e.dtype() == DType::Bool) return true;
  return (op->op == BinaryOp::Add || op->op == BinaryOp::Sub || op->op == BinaryOp::Mul) &&
         (is_float(e.dtype()) || facts.range(e).within(-kFarFromOverflow, kFarFromOverflow));
}

bool is_flag(const Expr& e) { return e.as<Variable>() && e.dtype() == DType::Bool; }

}  // namespace

Stmt name_flags(const Stmt& body, const Facts& facts) {
  return rewrite<Let>(body, [&](const Let& let, const Stmt& s) {
    if (let.value.type() != DType::Bool || !any_expr(let.value, is_flag)) return s;
    std::vector<Stmt> stmts;
    const Expr value = rewrite_exprs(let.value, [&](const Expr& e) -> Expr {
      const auto* op = e.as<Binary>();
      if (!op || e.type() != DType::Bool || op->a.dtype() == DType::Bool ||
          any_expr(e, [&](const Expr& part) { return !is_harmless(part, facts); }))
        return e;
      const Var flag("test", DType::Bool);
      stmts.emplace_back(s.loc(), Let{flag, e});
      return flag;
    });
    stmts.emplace_back(s.loc(), Let{let.var, value});
    return block(stmts);
  });
}

}  // namespace tw
