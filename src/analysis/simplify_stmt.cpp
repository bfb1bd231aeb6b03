#include <algorithm>
#include <set>

#include "analysis/effects.h"
#include "analysis/linear.h"
#include "analysis/simplify.h"
#include "ir/traverse.h"

namespace tw {
namespace {

/// Whether analyses gain more from seeing a value than readers do from its name.
bool worth_inlining(const Expr& value) {
  if (value.as<IntImm>() || value.as<FloatImm>() || value.as<Variable>()) return true;
  if (!is_index_type(value.type())) return false;
  constexpr size_t kMostTerms = 8;
  const Linear sum = Linear::of(value);
  return sum.terms.size() <= kMostTerms && std::ranges::all_of(sum.terms, [](const auto& term) {
           return term.first.template as<Variable>() != nullptr;
         });
}

class StmtSimplifier final : public Mutator {
 public:
  explicit StmtSimplifier(Facts facts) : facts_(std::move(facts)) {}

  using Mutator::mutate;
  Expr mutate(const Expr& e) override {
    return simplify(with_remainders(substitute(e, inlined_)), facts_);
  }

  Stmt mutate(const Stmt& s) override {
    if (const auto* op = s.as<Let>()) return let(s.loc(), *op);
    if (const auto* op = s.as<If>()) return branch(s.loc(), *op);
    if (const auto* op = s.as<For>()) return loop(s.loc(), *op);
    if (const auto* op = s.as<Parallel>()) return parallel(s.loc(), *op);
    Stmt result = mutate_children(s);
    return result.as<WarpRole>() && !result.as<WarpRole>()->body ? Stmt() : result;
  }

 private:
  Stmt let(const SourceLoc& loc, const Let& op) {
    const Expr value = mutate(op.value);
    if (worth_inlining(value)) {
      inlined_[op.var] = value;
      return {};
    }
    facts_.define(op.var, value);
    if (const auto* parts = value.as<Binary>();
        parts && is_index_type(value.type()) && !reads_memory(value)) {
      const int64_t b = as_int(parts->b).value_or(0);
      if (parts->op == BinaryOp::Div && b > 1) quotients_[op.var] = {parts->a, b};
      if (parts->op == BinaryOp::Shr && b > 0 && b < 31)
        quotients_[op.var] = {parts->a, int64_t{1} << b};
    }
    return {loc, Let{op.var, value}};
  }

  /// Sees that `x - q * n` is a remainder, where `q` names `x / n`.
  Expr with_remainders(const Expr& root) const {
    if (quotients_.empty()) return root;
    return rewrite_exprs(root, [&](const Expr& e) {
      const auto* difference = e.as<Binary>();
      const auto* product =
          difference && difference->op == BinaryOp::Sub ? difference->b.as<Binary>() : nullptr;
      if (!product || product->op != BinaryOp::Mul || !product->a.as<Variable>()) return e;
      const auto quotient = quotients_.find(Var::from(product->a));
      if (quotient == quotients_.end()) return e;
      const auto& [dividend, divisor] = quotient->second;
      return is_int(product->b, divisor) && equal(simplify(difference->a, facts_), dividend)
                 ? dividend % divisor
                 : e;
    });
  }

  Stmt given(const Expr& condition, const Stmt& body) {
    const Facts::Given scope(facts_, condition);
    return mutate(body);
  }

  Stmt branch(const SourceLoc& loc, const If& op) {
    const Expr condition = mutate(op.condition);
    if (const auto known = as_int(condition))
      return mutate(*known != 0 ? op.then_body : op.else_body);
    const Expr opposite = simplify(negation(condition), facts_);
    const Stmt then_body = given(condition, op.then_body);
    const Stmt else_body = given(opposite, op.else_body);
    if (then_body) return {loc, If{condition, then_body, else_body}};
    return else_body ? Stmt(loc, If{opposite, else_body}) : Stmt();
  }

  Stmt loop(const SourceLoc& loc, For op) {
    op.extent = mutate(op.extent);
    if (facts_.range(op.extent).max <= 0) return {};
    facts_.define_index(op.var, op.extent);
    op.body = mutate(op.body);
    // The one value of the variable has been put in its place.
    if (!op.body || (is_int(op.extent, 1) && op.stages == 0 && !jumps_out(op.body))) return op.body;
    return {loc, std::move(op)};
  }

  Stmt parallel(const SourceLoc& loc, Parallel op) {
    for (size_t i = 0; i < op.vars.size(); ++i) {
      op.extents[i] = mutate(op.extents[i]);
      if (facts_.range(op.extents[i]).max <= 0) return {};
      facts_.define_index(op.vars[i], op.extents[i]);
    }
    op.body = mutate(op.body);
    return op.body ? Stmt(loc, std::move(op)) : Stmt();
  }

  Facts facts_;
  Substitution inlined_;
  std::map<Var, std::pair<Expr, int64_t>> quotients_;
};

/// Goes through blocks backwards, so that a name used only by unused names is unused too.
class DropUnused final : public Mutator {
 public:
  Expr mutate(const Expr& e) override {
    used_.insert(e.id());
    return mutate_children(e);
  }

  Buffer mutate(const Buffer& buffer) override {
    if (used_.insert(buffer.id()).second) {
      for (const Expr& extent : buffer->shape) mutate(extent);
    }
    return buffer;
  }

  Stmt mutate(const Stmt& s) override {
    if (const auto* op = s.as<Let>(); op && !used_.contains(op->var.id())) return {};
    if (const auto* op = s.as<Allocate>(); op && !used_.contains(op->buffer.id())) return {};
    if (!s.as<Block>()) return mutate_children(s);
    std::vector<Stmt> stmts = statements(s);
    for (size_t i = stmts.size(); i-- > 0;) stmts[i] = mutate(stmts[i]);
    return block(stmts);
  }

 private:
  std::set<const void*> used_;
};

}  // namespace

Stmt simplify(const Stmt& s, const Facts& facts) {
  return DropUnused().mutate(StmtSimplifier(facts.branch()).mutate(s));
}

}  // namespace tw
