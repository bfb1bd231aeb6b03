#include "emit/gathers.h"

#include <set>
#include <utility>

#include "analysis/effects.h"
#include "analysis/linear.h"
#include "ir/traverse.h"

namespace tw {
namespace {

/// Goes through blocks backwards, to know at a name's definition whether it is part of an index.
class Hider final : public Mutator {
 public:
  Hider(const Stmt& body, Var zero)
      : zero_(std::move(zero)), may_be_truth_(body, [](const Expr& e) {
          const auto* op = e.as<Binary>();
          return e.as<Load>() || e.dtype() == DType::Bool ||
                 (op && (op->op == BinaryOp::Min || (is_division(op->op) && !as_int(op->b))));
        }) {}

  using Mutator::mutate;
  Expr mutate(const Expr& original) override {
    Expr e = mutate_children(original);
    const auto* op = e.as<Load>();
    return op && e.type().lanes == 1 ? load(op->buffer, {hidden(op->indices[0])}) : e;
  }

  Stmt mutate(const Stmt& original) override {
    if (original.as<Block>()) {
      std::vector<Stmt> stmts = statements(original);
      for (size_t i = stmts.size(); i-- > 0;) stmts[i] = mutate(stmts[i]);
      return block(stmts);
    }
    const bool outer =
        std::exchange(in_loop_, in_loop_ || original.as<For>() || original.as<While>());
    Stmt s = mutate_children(original);
    in_loop_ = outer;
    if (const auto* op = s.as<Let>(); op && terms_.contains(op->var))
      return {s.loc(), Let{op->var, hidden(op->value)}};
    const auto* op = s.as<Store>();
    if (!op || op->value.type().lanes > 1) return s;
    return {s.loc(), Store{op->buffer, {hidden(op->indices[0])}, op->value}};
  }

 private:
  /// Sums and products stay as they are, so that adjacent elements are still seen to be.
  Expr hidden(const Expr& e) {
    if (!in_loop_ || !may_be_truth_.reaches(e)) return e;
    if (e.as<Variable>()) return terms_.insert(Var::from(e)), e;
    if (const auto* op = e.as<Cast>(); op && is_index_type(op->value.type()))
      return cast(e.dtype(), hidden(op->value));
    if (const auto* op = e.as<Binary>(); op && op->op <= BinaryOp::Mul)
      return binary(op->op, hidden(op->a), hidden(op->b));
    return e ^ cast(e.dtype(), zero_);
  }

  Var zero_;
  Taint may_be_truth_;
  std::set<Var> terms_;
  bool in_loop_ = false;
};

}  // namespace

Stmt hide_truth_values(const Stmt& body, const Var& zero) { return Hider(body, zero).mutate(body); }

}  // namespace tw
