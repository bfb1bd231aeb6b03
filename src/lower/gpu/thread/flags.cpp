#include "lower/gpu/thread/flags.h"

#include "analysis/linear.h"
#include "ir/operators.h"
#include "ir/traverse.h"

namespace tw {
namespace {

constexpr int64_t kFarFromOverflow = 1 << 30;

bool may_overflow(const Binary& op) {
  return op.op == BinaryOp::Add || op.op == BinaryOp::Sub || op.op == BinaryOp::Mul;
}

/// Whether this node, leaving its operands aside, is cheap and can do nothing worse than overflow.
bool is_harmless(const Expr& e, const Facts& facts) {
  if (const auto* op = e.as<Load>()) {
    return op->buffer.in(Scope::Local) &&
           facts.range(op->indices[0]).within(0, op->buffer.storage_size() - e.type().lanes);
  }
  const auto* op = e.as<Binary>();
  if (!op) return e.as<Variable>() || e.as<IntImm>() || e.as<FloatImm>();
  if (e.dtype() == DType::Bool || op->op == BinaryOp::And) return true;
  return is_division(op->op) || op->op == BinaryOp::Shr ? as_int(op->b) > 0 : may_overflow(*op);
}

/// The same test, in arithmetic that wraps wherever it might otherwise overflow.
Expr wrapping(const Expr& test, const Facts& facts) {
  return rewrite_exprs(test, [&](const Expr& e) {
    const auto* op = e.as<Binary>();
    if (!op || !may_overflow(*op) || !is_index_type(e.type()) ||
        facts.range(e).within(-kFarFromOverflow, kFarFromOverflow))
      return e;
    const DType word = unsigned_like(e.dtype());
    return cast(e.dtype(), binary(op->op, cast(word, op->a), cast(word, op->b)));
  });
}

bool is_flag(const Expr& e) { return e.as<Variable>() && e.dtype() == DType::Bool; }

/// `s`, after a name for each of its harmless comparisons.
Stmt with_named_tests(const Stmt& s, const Facts& facts) {
  std::vector<Stmt> stmts;
  const Stmt rest = rewrite_exprs(s, [&](const Expr& e) -> Expr {
    const auto* op = e.as<Binary>();
    if (!op || e.type() != DType::Bool || op->a.dtype() == DType::Bool ||
        any_expr(e, [&](const Expr& part) { return !is_harmless(part, facts); }))
      return e;
    const Var flag("test", DType::Bool);
    stmts.emplace_back(s.loc(), Let{flag, wrapping(e, facts)});
    return flag;
  });
  return block({block(stmts), rest});
}

int joints_in(const Stmt& s) {
  int joints = 0;
  for_each_expr(s, [&](const Expr& e) {
    joints += e.type() == DType::Bool && e.as<Binary>() && e.as<Binary>()->op == BinaryOp::And;
  });
  return joints;
}

/// Whether it only replaces a register by a constant, under a test that the assembler would branch
/// on part by part.
bool is_costly_mask(const Stmt& s) {
  const auto* op = s.as<If>();
  const auto* store = op && !op->else_body ? op->then_body.as<Store>() : nullptr;
  if (!store || !store->buffer.in(Scope::Local) || !store->value.as<FloatImm>()) return false;
  const auto divides = [](const Expr& e) {
    return e.as<Binary>() && is_division(e.as<Binary>()->op);
  };
  return joints_in(s) > 0 || any_expr(op->condition, divides);
}

}  // namespace

Stmt name_flags(const Stmt& body, const Facts& facts) {
  return rewrite_stmts(body, [&](const Stmt& s) {
    const auto* let = s.as<Let>();
    // The assembler makes predicates of a few tests by itself.
    const bool suits =
        let ? let->value.type() == DType::Bool &&
                  (any_expr(let->value, is_flag) || joints_in(s) > 1)
            : is_costly_mask(s) || (is_instruction(s, Opcode::CopyAsync) && joints_in(s) > 2);
    return suits ? with_named_tests(s, facts) : s;
  });
}

}  // namespace tw
