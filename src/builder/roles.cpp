#include "builder/roles.h"

#include <algorithm>
#include <utility>

#include "analysis/effects.h"
#include "analysis/roles.h"
#include "ir/operators.h"
#include "ir/traverse.h"
#include "support/integer.h"

namespace tw {
namespace {

constexpr int kWarpSize = 32;

bool gains_from_role(const Stmt& s) {
  const Effects effects = effects_of(s);
  const auto is_exchanged = [&](const Buffer& b) {
    return b.in(Scope::Shared) && effects.reads.contains(b);
  };
  return any_stmt(s, is_collective) || contains<Instruction>(s) ||
         std::ranges::any_of(effects.writes, is_exchanged);
}

class Former final : public Mutator {
 public:
  explicit Former(const Kernel& kernel)
      : thread_(kernel.thread), block_{0, kernel.threads}, current_(block_) {}

  Expr mutate(const Expr& e) override {
    if (current_ == block_) return e;
    // What is the same throughout a role can serve in its tile operations.
    if (const Expr formula = formula_of(e); formula && is_same_throughout(formula))
      return in(current_.first, formula);
    return mutate_children(e);
  }

  Stmt mutate(const Stmt& s) override {
    if (const auto* let = s.as<Let>()) {
      if (const Expr formula = formula_of(let->value)) formulas_[let->var] = formula;
    }
    const auto* branch = s.as<If>();
    if (s.as<Block>()) return settle_neighbours(mutate_children(s));
    if (!branch || in_parallel_ || jumps_out(s) || !gains_from_role(s)) {
      const bool outer = std::exchange(in_parallel_, in_parallel_ || s.as<Parallel>());
      Stmt result = mutate_children(s);
      in_parallel_ = outer;
      return result;
    }
    const auto [by_number, rest] = separate(branch->condition);
    if (is_int(by_number, 1)) return mutate_children(s);
    if (is_int(rest, 1)) return join_barriers(split(s, boolean(true)));
    return mutate({s.loc(), If{by_number,
                               {s.loc(), If{rest, branch->then_body, branch->else_body}},
                               clone(branch->else_body)}});
  }

 private:
  /// An expression in terms of the thread's number, if it depends on that and on nothing else.
  Expr formula_of(const Expr& e) const {
    const auto is_foreign = [&](const Expr& part) {
      return part.as<Load>() || part.as<Address>() || is_float(part.dtype()) ||
             (part.as<Variable>() && !part.same_as(thread_) &&
              !formulas_.contains(Var::from(part)));
    };
    if (any_expr(e, is_foreign)) return {};
    const Expr formula = substitute(e, formulas_);
    return uses(formula, thread_) ? formula : Expr();
  }

  Expr in(int thread, const Expr& formula) const {
    return substitute(formula, {{thread_, i32(thread)}});
  }

  bool is_same_throughout(const Expr& formula) const {
    const auto value = as_int(in(current_.first, formula));
    for (int thread = current_.end() - 1; value && thread > current_.first; --thread) {
      if (as_int(in(thread, formula)) != value) return false;
    }
    return value.has_value();
  }

  /// A condition as the conjunction of a formula and of something else.
  std::pair<Expr, Expr> separate(const Expr& condition) const {
    if (const Expr formula = formula_of(condition)) return {formula, boolean(true)};
    const auto* op = condition.as<Binary>();
    if (!op || op->op != BinaryOp::And) return {boolean(true), condition};
    const auto [a, b] = std::pair(separate(op->a), separate(op->b));
    return {both(a.first, b.first), both(a.second, b.second)};
  }

  /// `s` for the threads of the current role that a formula picks.
  Stmt split(const Stmt& s, const Expr& picked) {
    const auto* branch = s.as<If>();
    if (const Expr formula = branch ? formula_of(branch->condition) : Expr();
        formula && !jumps_out(s)) {
      return block({split(branch->then_body, both(picked, formula)),
                    split(branch->else_body, both(picked, negation(formula)))});
    }
    std::vector<int> members;
    for (int thread = current_.first; s && thread < current_.end(); ++thread) {
      if (!is_int(in(thread, picked), 0)) members.push_back(thread);
    }
    if (members.empty()) return {};
    const ThreadRange role{members.front(), static_cast<int>(members.size())};
    if (role == current_) return mutate(s);
    const bool whole_warps =
        role.first % kWarpSize == 0 && (role.end() % kWarpSize == 0 || role.end() == block_.end());
    const bool suits =
        role.count == 1 ? any_stmt(s, is_collective) : whole_warps && gains_from_role(s);
    if (!suits || members.back() + 1 != role.end()) return {s.loc(), If{picked, s}};
    const ThreadRange outer = std::exchange(current_, role);
    const Stmt body = mutate(s);
    current_ = outer;
    return {s.loc(), WarpRole{role, body}};
  }

  /// WarpRoles that follow each other and are apart are like the arms of one branch.
  Stmt settle_neighbours(const Stmt& sequence) const {
    std::vector<Stmt> result, arms;
    const auto settle = [&] { result.push_back(join_barriers(block(std::exchange(arms, {})))); };
    for (const Stmt& s : statements(sequence)) {
      const auto* role = s.as<WarpRole>();
      const auto meets = [&](const Stmt& arm) {
        return arm.as<WarpRole>()->threads.meets(role->threads);
      };
      if (!role || std::ranges::any_of(arms, meets)) settle();
      (role ? arms : result).push_back(s);
    }
    settle();
    return block(result);
  }

  /// A plain barrier that all arms of a branch have is the block's.
  Stmt join_barriers(const Stmt& arms) const {
    int attending = 0;
    for (const Stmt& arm : statements(arms)) {
      if (arm.as<WarpRole>() && any_stmt(arm, is_plain_barrier))
        attending += arm.as<WarpRole>()->threads.count;
    }
    if (attending != block_.count) return arms;
    return rewrite_stmts(arms, [&](const Stmt& s) {
      return is_plain_barrier(s)
                 ? Stmt(s.loc(), Instruction{Opcode::BarrierSync,
                                             {i32(0), i32(round_up(block_.count, kWarpSize))}})
                 : s;
    });
  }

  Var thread_;
  ThreadRange block_, current_;
  Substitution formulas_;
  bool in_parallel_ = false;
};

/// A plain barrier that only some threads come to would never open, unless it is meant for a role
/// that works on its own. Any other role that has one is a branch again, for the checks to refuse.
Stmt disband_idle_roles(const Stmt& body, const Var& thread) {
  return rewrite<WarpRole>(body, [&](const WarpRole& role, const Stmt& s) {
    if (!any_stmt(s, is_plain_barrier) || any_stmt(s, is_collective) || has_own_barriers(s))
      return s;
    return Stmt(s.loc(), If{both(ge(thread, role.threads.first), lt(thread, role.threads.end())),
                            role.body});
  });
}

/// A numbered barrier that counts just the threads of its role is no different from a plain one.
Stmt simplify_barriers(const Stmt& body, ThreadRange block) {
  if (contains(body, Opcode::BarrierArrive)) return body;
  std::set<const void*> plain;
  for_each_with_role(body, block, [&](const Stmt& s, ThreadRange threads) {
    if (!is_instruction(s, Opcode::BarrierSync) || is_plain_barrier(s)) return;
    if (is_int(s.as<Instruction>()->operands[1], threads.count)) plain.insert(s.id());
  });
  return rewrite_stmts(body, [&](const Stmt& s) {
    return plain.contains(s.id()) ? Stmt(s.loc(), Instruction{Opcode::BarrierSync}) : s;
  });
}

}  // namespace

Stmt form_roles(const Kernel& kernel) {
  const ThreadRange whole{0, kernel.threads};
  if (!uses(kernel.body, kernel.thread)) return simplify_barriers(kernel.body, whole);
  return simplify_barriers(disband_idle_roles(Former(kernel).mutate(kernel.body), kernel.thread),
                           whole);
}

}  // namespace tw
