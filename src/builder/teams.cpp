#include "builder/teams.h"

#include <algorithm>
#include <utility>

#include "analysis/teams.h"
#include "analysis/uniformity.h"
#include "builder/loops.h"
#include "ir/operators.h"
#include "ir/traverse.h"
#include "support/integer.h"

namespace tw {
namespace {

constexpr int kLanes = 32;

bool gains_from_team(const Stmt& s) {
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
    // What is the same throughout a team can serve in its tile operations.
    if (const Expr formula = formula_of(e); formula && is_same_throughout(formula))
      return in(current_.first, formula);
    return mutate_children(e);
  }

  Stmt mutate(const Stmt& s) override {
    if (const auto* let = s.as<Let>()) {
      if (const Expr formula = formula_of(let->value)) formulas_[let->var] = formula;
    }
    const auto* branch = s.as<If>();
    if (!branch || in_parallel_ || jumps_out(s) || !gains_from_team(s)) {
      const bool outer = std::exchange(in_parallel_, in_parallel_ || s.as<Parallel>());
      Stmt result = mutate_children(s);
      in_parallel_ = outer;
      return result;
    }
    const auto [by_number, rest] = separate(branch->condition);
    if (is_int(by_number, 1)) return mutate_children(s);
    if (is_int(rest, 1)) return settle_barriers(split(s, boolean(true)));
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

  /// `s` for the threads of the current team that a formula picks.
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
    const ThreadRange team{members.front(), static_cast<int>(members.size())};
    if (team == current_) return mutate(s);
    const bool whole_warps =
        team.first % kLanes == 0 && (team.end() % kLanes == 0 || team.end() == block_.end());
    const bool suits =
        team.count == 1 ? any_stmt(s, is_collective) : whole_warps && gains_from_team(s);
    if (!suits || members.back() + 1 != team.end()) return {s.loc(), If{picked, s}};
    const ThreadRange outer = std::exchange(current_, team);
    const Stmt body = mutate(s);
    current_ = outer;
    return {s.loc(), Team{team, body}};
  }

  /// A plain barrier that all arms of a branch have is the block's. One that only some have would
  /// never open, unless it is meant for a team that works on its own.
  Stmt settle_barriers(const Stmt& arms) const {
    int attending = 0;
    for (const Stmt& arm : statements(arms)) {
      if (arm.as<Team>() && any_stmt(arm, is_plain_barrier))
        attending += arm.as<Team>()->threads.count;
    }
    if (attending == block_.count) {
      return rewrite_stmts(arms, [&](const Stmt& s) {
        return is_plain_barrier(s)
                   ? Stmt(s.loc(), Instruction{Opcode::BarrierSync,
                                               {i32(0), i32(round_up(block_.count, kLanes))}})
                   : s;
      });
    }
    std::vector<Stmt> result = statements(arms);
    for (Stmt& arm : result) {
      const auto* team = arm.as<Team>();
      if (!team || !any_stmt(arm, is_plain_barrier) || any_stmt(arm, is_collective) ||
          has_own_barriers(arm))
        continue;
      arm = {arm.loc(), If{both(ge(thread_, team->threads.first), lt(thread_, team->threads.end())),
                           team->body}};
    }
    return block(result);
  }

  Var thread_;
  ThreadRange block_, current_;
  Substitution formulas_;
  bool in_parallel_ = false;
};

/// A numbered barrier that counts just the threads of its team is no different from a plain one.
Stmt simplify_barriers(const Stmt& body, ThreadRange block) {
  if (contains(body, Opcode::BarrierArrive)) return body;
  std::set<const void*> plain;
  for_each_with_team(body, block, [&](const Stmt& s, ThreadRange threads) {
    if (!is_instruction(s, Opcode::BarrierSync) || is_plain_barrier(s)) return;
    if (is_int(s.as<Instruction>()->operands[1], threads.count)) plain.insert(s.id());
  });
  return rewrite_stmts(body, [&](const Stmt& s) {
    return plain.contains(s.id()) ? Stmt(s.loc(), Instruction{Opcode::BarrierSync}) : s;
  });
}

/// Gives a fragment of its own to each team that uses it, if they are apart and all write it. What
/// fills it for all of them is done by each.
Stmt share_out(const Buffer& fragment, const Stmt& body, ThreadRange whole) {
  const auto fills = [&](const Stmt& s) {
    return s.as<Fill>() && s.as<Fill>()->destination.buffer == fragment;
  };
  std::map<ThreadRange, Buffer> copies;
  const Stmt uses = rewrite_stmts(body, [&](const Stmt& s) { return fills(s) ? Stmt() : s; });
  for (const auto& [threads, effects] : effects_by_team(uses, whole)) {
    if (!effects.touches(fragment)) continue;
    const auto meets = [team = threads](const auto& other) { return other.first.meets(team); };
    if (threads == whole || !effects.writes.contains(fragment) ||
        std::ranges::any_of(copies, meets))
      return body;
    copies[threads] = Buffer(*fragment);
  }
  std::map<const void*, Stmt> replacements;
  bool possible = !copies.empty();
  for_each_with_team(body, whole, [&](const Stmt& s, ThreadRange threads) {
    const bool allocates = s.as<Allocate>() && s.as<Allocate>()->buffer == fragment;
    if (!allocates && (!fills(s) || copies.contains(threads))) return;
    std::vector<Stmt> parts;
    for (const auto& [team, copy] : copies) {
      if (allocates) parts.emplace_back(s.loc(), Allocate{copy});
      if (!allocates && threads.holds(team)) parts.emplace_back(s.loc(), Team{team, s});
    }
    possible &= !parts.empty();
    replacements[s.id()] = block(parts);
  });
  if (!possible) return body;
  const Stmt narrowed = rewrite_stmts(body, [&](const Stmt& s) {
    return replacements.contains(s.id()) ? replacements[s.id()] : s;
  });
  return rewrite<Team>(narrowed, [&](const Team& team, const Stmt& s) {
    return copies.contains(team.threads) ? replace_buffers(s, {{fragment, copies[team.threads]}})
                                         : s;
  });
}

/// A fragment in which all threads store their own values to the same place, if there is one.
Buffer find_private_fragment(const Stmt& body, const Var& thread) {
  const Uniformity uniformity(body, {thread});
  for (const Stmt& part : uniformity.per_thread_parts(body)) {
    const auto* store = part.as<Store>();
    if (!store || !store->buffer.in(Scope::Fragment)) continue;
    const auto is_spread = [&](const Access& access) {
      return access.buffer == store->buffer &&
             std::ranges::any_of(access.indices,
                                 [&](const Expr& e) { return uniformity.varies(e); });
    };
    const auto shares = [&](const Stmt& s) {
      return is_collective(s) && !s.as<Fill>() && effects_of(s).touches(store->buffer);
    };
    if (std::ranges::none_of(accesses_in(body), is_spread) && !any_stmt(body, shares))
      return store->buffer;
  }
  return {};
}

}  // namespace

Stmt form_teams(const Kernel& kernel) {
  const ThreadRange whole{0, kernel.threads};
  if (!uses(kernel.body, kernel.thread)) return simplify_barriers(kernel.body, whole);
  Stmt body = simplify_barriers(Former(kernel).mutate(kernel.body), whole);
  if (contains<Team>(body)) {
    for (const Buffer& buffer : effects_of(body).writes) {
      if (buffer.in(Scope::Fragment)) body = share_out(buffer, body, whole);
    }
  }
  while (const Buffer fragment = find_private_fragment(body, kernel.thread)) {
    body = replace_buffers(
        body,
        {{fragment, {fragment->name, fragment->dtype, Scope::Local, fragment.static_shape()}}});
    body = rewrite<Fill>(body, [](const Fill& fill, const Stmt& s) {
      return fill.destination.buffer.in(Scope::Local) ? element_by_element(s) : s;
    });
  }
  return body;
}

}  // namespace tw
