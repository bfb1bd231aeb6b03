#include <algorithm>
#include <bit>
#include <span>

#include "analysis/boxes.h"
#include "analysis/corners.h"
#include "analysis/effects.h"
#include "analysis/simplify.h"
#include "analysis/uniformity.h"
#include "ir/traverse.h"
#include "lower/canonical/canonical.h"
#include "lower/code.h"

namespace tw {
namespace {

bool reads_only_tensors(const Expr& e) {
  return std::ranges::all_of(effects_of(e).reads, has_bounds);
}

/// The value of a choice's test where it hides nothing. The hidden side is the constant, or the
/// lesser of two.
std::optional<bool> visible_side(const Expr& if_true, const Expr& if_false) {
  const auto* a = if_true.as<FloatImm>();
  const auto* b = if_false.as<FloatImm>();
  if (!a && !b) return std::nullopt;
  return a && b ? a->value > b->value : !a;
}

/// Rewrites the masks of one Parallel, which writes nothing but fragments.
class Masks {
 public:
  Masks(const Parallel& loop, Code& code) : loop_(loop), code_(code) {
    for_each<For>(loop.body, [&](const For& inner) { unknown_.insert(inner.var.id()); });
    for_each<Let>(loop.body, [&](const Let& let) {
      const Expr value = substitute(let.value, names_);
      if (reads_only_tensors(value) && !is_float(value.dtype()) && is_short(value)) {
        names_[let.var] = value;
      } else {
        unknown_.insert(let.var.id());
      }
    });
  }

  /// The body, with its tests' loads moved out.
  Stmt everywhere() {
    return rewrite_tests([&](const Expr& test, bool) { return hoist_loads(test); });
  }

  /// The same for where `is_uncut` holds.
  Stmt uncut() {
    return rewrite_tests([&](const Expr& test, bool visible) {
      const auto [condition, rest] = split(test, visible);
      if (!equal(rest, test)) is_uncut = both(is_uncut, condition);
      return hoist_loads(rest);
    });
  }

  Expr is_uncut = boolean(true);

 private:
  template <class Change>
  Stmt rewrite_tests(Change change) const {
    const auto changed = [&](const Expr& test, std::optional<bool> visible) {
      const Expr whole = substitute(test, names_);
      const Expr result = visible && indices_in(whole) != 0 ? change(whole, *visible) : whole;
      return equal(result, whole) ? test : result;
    };
    const Stmt chosen = rewrite_exprs(loop_.body, [&](const Expr& e) {
      const auto* op = e.as<Select>();
      return op ? select(changed(op->condition, visible_side(op->if_true, op->if_false)),
                         op->if_true, op->if_false)
                : e;
    });
    return rewrite<If>(chosen, [&](If op, const Stmt& s) {
      const auto stored = [&](const Stmt& arm) {
        return arm.as<Store>() ? arm.as<Store>()->value : op.condition;
      };
      op.condition =
          changed(op.condition, visible_side(stored(op.then_body), stored(op.else_body)));
      return Stmt(s.loc(), op);
    });
  }

  /// A bit for each of the loop's variables that `e` uses.
  unsigned indices_in(const Expr& e) const {
    unsigned found = 0;
    for (size_t axis = 0; axis < loop_.vars.size(); ++axis)
      found |= uses(e, loop_.vars[axis]) ? 1U << axis : 0;
    return found;
  }

  bool can_move_out(const Expr& e) const {
    return reads_only_tensors(e) &&
           !any_expr(e, [&](const Expr& part) { return unknown_.contains(part.id()); });
  }

  /// A condition on the whole tile, and what is left of `test` where it holds.
  std::pair<Expr, Expr> split(const Expr& test, bool wanted) const {
    if (const Expr whole = always(test, wanted, loop_); whole && can_move_out(whole))
      return {whole, boolean(wanted)};
    if (const auto* op = test.as<Unary>(); op && op->op == UnaryOp::Not) {
      const auto [whole, rest] = split(op->value, !wanted);
      return {whole, negation(rest)};
    }
    const auto* op = test.as<Binary>();
    if (!op || (op->op != BinaryOp::And && op->op != BinaryOp::Or)) return {boolean(true), test};
    const auto a = split(op->a, wanted);
    const auto b = split(op->b, wanted);
    if ((op->op == BinaryOp::And) == wanted)
      return {both(a.first, b.first), binary(op->op, a.second, b.second)};
    return as_int(a.second) ? a : as_int(b.second) ? b : std::pair(boolean(true), test);
  }

  Expr hoist_loads(const Expr& test) {
    struct Hoister final : Mutator {
      Masks* masks = nullptr;

      using Mutator::mutate;
      Expr mutate(const Expr& e) override {
        const bool moves =
            e.as<Load>() && std::has_single_bit(masks->indices_in(e)) && masks->can_move_out(e);
        return moves ? masks->held(e) : mutate_children(e);
      }
    } hoister;
    hoister.masks = this;
    return loop_.vars.size() > 1 ? hoister.mutate(test) : test;
  }

  Expr held(const Expr& element) {
    const int axis = std::countr_zero(indices_in(element));
    Buffer& line = lines_[element];
    if (!line) {
      const int64_t length = as_int(loop_.extents[axis]).value();
      line = code_.allocate(sibling(element.as<Load>()->buffer, Scope::Fragment, {length}));
      code_.parallel({length}, [&](const std::vector<Expr>& i) {
        code_.store(line, i, substitute(element, {{loop_.vars[axis], i[0]}}));
      });
    }
    return load(line, {loop_.vars[axis]});
  }

  const Parallel& loop_;
  Code& code_;
  Substitution names_;             ///< Of the loop's own names, those that could stand anywhere.
  std::set<const void*> unknown_;  ///< The others.
  std::map<Expr, Buffer, StructuralLess> lines_;
};

/// The fragment that a loop does nothing but zero, if there is one.
Buffer zeroed_by(const Parallel& loop) {
  const auto* store = loop.body.as<Store>();
  const bool zeroes = store && store->buffer.in(Scope::Fragment) &&
                      equal(store->value, constant(store->value.type(), 0)) &&
                      equal(store->indices, {loop.vars.begin(), loop.vars.end()}) &&
                      equal(loop.extents, store->buffer->shape);
  return zeroes ? store->buffer : Buffer();
}

/// Has the next user of `sums` clear them if `condition` holds, if that is a GEMM into them all.
bool leave_to_gemm(const Buffer& sums, const Expr& condition, std::span<Stmt> later) {
  const auto next = std::ranges::find_if(
      later, [&](const Stmt& s) { return effects_of(s).touches(sums) || jumps_out(s); });
  if (next == later.end() || !next->as<Gemm>()) return false;
  Gemm gemm = *next->as<Gemm>();
  if (gemm.c.buffer != sums || !gemm.c.is_whole() || gemm.a.buffer == sums ||
      gemm.b.buffer == sums || !is_int(gemm.clear, 0))
    return false;
  gemm.clear = condition;
  *next = {next->loc(), gemm};
  return true;
}

/// Where the program has put a mask under a test of its own, no `other_version` is needed.
Stmt split(const Stmt& s, std::span<Stmt> later, bool other_version, const Env& env,
           Report& report) {
  Facts& facts = env.facts;
  Parallel loop = *s.as<Parallel>();
  if (const Buffer sums = zeroed_by(loop); sums && leave_to_gemm(sums, boolean(true), later))
    return {};
  const auto is_fragment = [](const Buffer& b) { return b.in(Scope::Fragment); };
  if (loop.layout || !std::ranges::all_of(effects_of(s).writes, is_fragment) || contains<Update>(s))
    return s;

  Code code(s.loc(), facts);
  Masks masks(*s.as<Parallel>(), code);
  Parallel uncut = loop;
  loop.body = masks.everywhere();
  uncut.body = simplify(masks.uncut(), facts);
  const Stmt cut = simplify({s.loc(), loop}, facts);
  const Expr is_uncut = simplify(masks.is_uncut, facts);
  if (as_int(is_uncut) || !other_version) return block({code.finish(), cut});
  report.take(s.loc(), "mask splitting",
              "the linear part of the test is skipped where it hides nothing");

  const Var within = code.let("within_mask", is_uncut);
  const Buffer sums = zeroed_by(uncut);
  const bool is_idle = !uncut.body || (sums && leave_to_gemm(sums, within, later));
  code.add(If{negation(within), cut, is_idle ? Stmt() : clone({s.loc(), uncut})});
  return code.finish();
}

Stmt split_in(const Stmt& body, const Uniformity& uniformity, const Env& env, Report& report) {
  std::vector<Stmt> stmts = statements(body);
  for (size_t i = 0; i < stmts.size(); ++i) {
    const Stmt s = stmts[i];
    if (s.as<Parallel>() && !uniformity.observes_threads(s)) {
      stmts[i] = split(s, std::span(stmts).subspan(i + 1), contains<Gemm>(body), env, report);
    } else if (const auto* op = s.as<If>()) {
      const auto* only = op->else_body ? nullptr : op->then_body.as<Parallel>();
      const Buffer sums = only && !reads_memory(op->condition) && !uniformity.varies(op->condition)
                              ? zeroed_by(*only)
                              : Buffer();
      if (sums && leave_to_gemm(sums, op->condition, std::span(stmts).subspan(i + 1))) {
        stmts[i] = {};
        continue;
      }
      stmts[i] = {s.loc(), If{op->condition, split_in(op->then_body, uniformity, env, report),
                              split_in(op->else_body, uniformity, env, report)}};
    }
  }
  return block(stmts);
}

}  // namespace

Stmt split_masks(const Stmt& body, const Env& env, Report& report) {
  const Uniformity uniformity(body, {env.kernel.thread});
  return rewrite<For>(body, [&](For loop, const Stmt& s) {
    if (loop.stages == 0 || !contains<Gemm>(s)) return s;
    loop.body = split_in(loop.body, uniformity, env, report);
    return Stmt(s.loc(), loop);
  });
}

}  // namespace tw
