#include <algorithm>
#include <span>

#include "analysis/boxes.h"
#include "analysis/effects.h"
#include "analysis/linear.h"
#include "analysis/simplify.h"
#include "analysis/slices.h"
#include "analysis/uniformity.h"
#include "ir/traverse.h"
#include "lower/canonical/canonical.h"
#include "lower/code.h"

namespace tw {
namespace {

/// The condition of a statement that is only `if condition: break`, or the same with `continue`.
Expr condition_of_jump(const Stmt& s, bool leaves_loop) {
  const auto* branch = s.as<If>();
  const auto* jump = branch && !branch->else_body ? branch->then_body.as<Jump>() : nullptr;
  return jump && jump->leaves_loop == leaves_loop ? branch->condition : Expr();
}

bool only_defines(const Stmt& s) { return s.as<Let>() || s.as<Allocate>(); }

class Shortener {
 public:
  Shortener(const For& loop, const Facts& facts, const Uniformity& uniformity)
      : loop_(loop),
        facts_(facts),
        uniformity_(uniformity),
        written_(effects_of(loop.body).writes),
        end_(cast(DType::I64, loop.extent)) {
    for_each<Let>(loop.body, [&](const Let& let) {
      if (const Expr value = substitute(let.value, names_); is_short(value))
        names_[let.var] = value;
      own_.insert(let.var.id());
    });
    body_ = shorten(statements(loop.body));
  }

  Stmt loop(const SourceLoc& loc, Facts& facts) const {
    For result = loop_;
    result.body = body_;
    if (!is_shorter_) return {loc, result};
    Code code(loc, facts);
    const DType type = loop_.var.dtype();
    const Var end = code.let("end", cast(type, max(end_, 0)));
    const Var first = code.let("first", cast(type, min(first_, cast(DType::I64, end))));
    result.var = Var(loop_.var.name(), type);
    result.extent = end - first;
    result.body = substitute(body_, {{loop_.var, first + result.var}});
    code.add(result);
    return code.finish();
  }

 private:
  Stmt shorten(std::vector<Stmt> stmts) {
    if (const Expr test = stmts.empty() || jumps_out(block({stmts.begin(), stmts.end() - 1}))
                              ? Expr()
                              : condition_of_jump(stmts.back(), true))
      stmts.back() = leave_unless(absorb(test, false, 1), stmts.back());
    const auto work = std::ranges::find_if_not(stmts, only_defines);
    if (work == stmts.end()) return block(stmts);

    const auto then = [&](const Stmt& s) { return block({block({stmts.begin(), work}), s}); };
    const std::vector<Stmt> rest(work + 1, stmts.end());
    if (const Expr test = condition_of_jump(*work, true)) {
      const Stmt left = leave_unless(absorb(test, false, 0), *work);
      return then(left ? block({left, block(rest)}) : shorten(rest));
    }
    const auto* guard = work->as<If>();
    if (!guard || guard->else_body || !rest.empty()) return block(stmts);
    const Expr left = absorb(guard->condition, true, {});
    return then(is_int(left, 1) ? shorten(statements(guard->then_body))
                                : Stmt(work->loc(), If{left, guard->then_body}));
  }

  static Stmt leave_unless(const Expr& stays, const Stmt& exit) {
    return is_int(stays, 1) ? Stmt()
                            : Stmt(exit.loc(), If{negation(stays), exit.as<If>()->then_body});
  }

  /// Makes the loop run only while `test` is `wanted`, and gives what is left to test. After a
  /// `break`'s test fails, `more` iterations run; a guard has none, and may also skip the first
  /// ones.
  Expr absorb(const Expr& test, bool wanted, std::optional<int> more) {
    const Expr value = test.as<Variable>() ? substitute(test, names_) : test;
    if (const auto* op = value.as<Unary>(); op && op->op == UnaryOp::Not && is_steady(value))
      return absorb(op->value, !wanted, more);
    const auto* op = value.as<Binary>();
    if (op && op->op == (wanted ? BinaryOp::And : BinaryOp::Or) &&
        (value.same_as(test) || is_steady(value))) {
      const Expr first = absorb(op->a, wanted, more);
      return both(first, absorb(op->b, wanted, more));
    }
    const bool compares =
        op && (op->op == BinaryOp::Lt || op->op == BinaryOp::Le) && is_index_type(op->a.type());
    if (compares && is_steady(value)) {
      const Expr excess =
          wanted ? widened(op->a) - widened(op->b) : widened(op->b) - widened(op->a);
      if (bound(excess + ((op->op == BinaryOp::Lt) == wanted ? 1 : 0), more)) return boolean(true);
    }
    return wanted ? test : negation(test);
  }

  /// The same for `excess <= 0`, if that is linear in the index.
  bool bound(const Expr& excess, std::optional<int> more) {
    constexpr int64_t kFarFromOverflow = INT64_MAX / 2;
    if (!facts_.range(excess).within(-kFarFromOverflow, kFarFromOverflow)) return false;
    Linear rest = Linear::of(excess);
    const Expr index = cast(DType::I64, loop_.var);
    const int64_t slope = rest.coefficient(index);
    rest.add(index, -slope);
    if (rest.overflowed || slope == 0 || (slope < 0 && more) || uses(rest.expr(), loop_.var))
      return false;
    if (slope > 0) {
      end_ = min(end_, max((0 - rest.expr()) / slope + 1, first_) + more.value_or(0));
    } else {
      first_ = max(first_, (rest.expr() - 1) / -slope + 1);
    }
    return is_shorter_ = true;
  }

  /// A sum in 64 bits, in which the difference of two cannot overflow.
  Expr widened(const Expr& e) const {
    const Linear sum = Linear::of(substitute(e, names_));
    if (sum.overflowed) return cast(DType::I64, substitute(e, names_));
    Expr wide = i64(sum.offset);
    for (const auto& [term, factor] : sum.terms) {
      const auto* inner = term.as<Cast>();
      const bool was_widened =
          inner && inner->value.dtype() == DType::I32 && term.dtype() == DType::I64;
      wide = wide + (was_widened ? widened(inner->value) : cast(DType::I64, term)) * factor;
    }
    return wide;
  }

  /// Whether every thread could work a value out before the loop, but for the index.
  bool is_steady(const Expr& e) const {
    const Expr value = substitute(e, names_);
    if (any_expr(value, [&](const Expr& part) { return own_.contains(part.id()); })) return false;
    return !uniformity_.varies(value) &&
           std::ranges::all_of(effects_of(value).reads, [&](const Buffer& b) {
             const bool is_safe = b.in(Scope::Global) ? !b->is_all_memory && !b->unguarded
                                                      : is_variable(b) && b.storage_size() == 1;
             return is_safe && !facts_.may_alias(written_, b);
           });
  }

  const For& loop_;
  const Facts& facts_;
  const Uniformity& uniformity_;
  std::set<Buffer> written_;
  Substitution names_;
  std::set<const void*> own_;  ///< The names that the loop defines.
  Expr first_ = i64(0), end_;
  bool is_shorter_ = false;
  Stmt body_;
};

Stmt guard_instead_of_continue(const Stmt& body, const Uniformity& uniformity) {
  std::vector<Stmt> stmts = statements(body);
  for (auto s = stmts.begin(); s != stmts.end(); ++s) {
    const Expr test = condition_of_jump(*s, false);
    if (!test || uniformity.varies(test)) continue;
    const Stmt rest = guard_instead_of_continue(block({s + 1, stmts.end()}), uniformity);
    return block(
        {block({stmts.begin(), s}), rest ? Stmt(s->loc(), If{negation(test), rest}) : Stmt()});
  }
  return body;
}

}  // namespace

Stmt shorten_loops(const Stmt& body, const Env& env) {
  const Uniformity uniformity(body, {env.kernel.thread});
  return rewrite<For>(body, [&](For loop, const Stmt& s) {
    // Across a wait, what a tensor holds may change without a store.
    if ((loop.stages == 0 && !contains<Gemm>(s)) || contains<Instruction>(s) ||
        loop.loop_kind == LoopKind::Unrolled || uniformity.varies(loop.extent))
      return s;
    loop.body = guard_instead_of_continue(loop.body, uniformity);
    return Shortener(loop, env.facts, uniformity).loop(s.loc(), env.facts);
  });
}

}  // namespace tw
