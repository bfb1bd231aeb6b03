#include "loops/generate/hoisting.h"

#include "analysis/effects.h"
#include "ir/operators.h"
#include "ir/traverse.h"

namespace tw::loops {
namespace {

class Hoister final : public Mutator {
 public:
  explicit Hoister(const Stmt& loop) : loc_(loop.loc()), written_(effects_of(loop).writes) {
    for_each<Let>(loop, [&](const Let& op) { varying_.insert(op.var.id()); });
    for_each<For>(loop, [&](const For& op) { varying_.insert(op.var.id()); });
    for_each<Parallel>(loop, [&](const Parallel& op) {
      for (const Var& var : op.vars) varying_.insert(var.id());
    });
  }

  using Mutator::mutate;
  Expr mutate(const Expr& e) override {
    if (e.type() == DType::Bool || !reads_memory(e) ||
        any_expr(e, [&](const Expr& part) { return must_stay(part); }))
      return mutate_children(e);
    const auto [name, is_new] = names_.try_emplace(e, "fixed", e.type());
    if (is_new) lets.emplace_back(loc_, Let{name->second, rewrite_exprs(e, harmless)});
    return name->second;
  }

  std::vector<Stmt> lets;

 private:
  bool must_stay(const Expr& e) const {
    if (const auto* op = e.as<Load>())
      return !op->buffer.in(Scope::Global) || written_.contains(op->buffer);
    const auto* op = e.as<Binary>();
    return op ? is_division(op->op) && !is_float(e.dtype()) && as_int(op->b).value_or(0) <= 0
              : varying_.contains(e.id());
  }

  /// The loop might never have made this read.
  static Expr harmless(const Expr& e) {
    if (const auto* outer = e.as<Select>()) {
      const auto* inner = outer->if_true.as<Select>();
      if (inner && equal(inner->condition, outer->condition))
        return select(outer->condition, inner->if_true, outer->if_false);
    }
    const auto* op = e.as<Load>();
    return op ? select(in_bounds(op->buffer, op->indices), e, constant(e.type(), 0)) : e;
  }

  SourceLoc loc_;
  std::set<Buffer> written_;
  std::set<const void*> varying_;
  std::map<Expr, Var, StructuralLess> names_;
};

}  // namespace

Stmt hoist_reads(const Stmt& root) {
  return rewrite<For>(root, [](For loop, const Stmt& s) {
    if (loop.loop_kind != LoopKind::Vectorized && loop.loop_kind != LoopKind::Unrolled) return s;
    Hoister hoister(s);
    loop.body = hoister.mutate(loop.body);
    return block({block(hoister.lets), {s.loc(), loop}});
  });
}

}  // namespace tw::loops
