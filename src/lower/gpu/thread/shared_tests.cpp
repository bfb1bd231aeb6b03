#include "lower/gpu/thread/shared_tests.h"

#include <numeric>

#include "analysis/effects.h"
#include "analysis/linear.h"
#include "analysis/simplify.h"
#include "ir/traverse.h"
#include "support/integer.h"

namespace tw {
namespace {

constexpr int64_t kLongestRun = 16, kShortestRun = 4;

/// `index`, rounded down to a multiple of `unit`, if leaving terms out does that.
Expr rounded_down(const Expr& index, int64_t unit, const Facts& facts) {
  const Linear whole = Linear::of(index);
  Linear high{whole.type, floor_div(whole.offset, unit) * unit};
  Linear low{whole.type, floor_mod(whole.offset, unit)};
  for (const auto& [term, factor] : whole.terms)
    (facts.divides(unit / std::gcd(unit, factor), term) ? high : low).add(term, factor);
  const bool is_exact = !whole.overflowed && facts.range(low.expr()).within(0, unit - 1);
  return is_exact ? high.expr() : Expr();
}

Expr without_low_parts(const Expr& test, int64_t unit, const Facts& facts) {
  return rewrite_exprs(test, [&](const Expr& e) {
    const auto* op = e.as<Binary>();
    if (!op || (op->op != BinaryOp::Lt && op->op != BinaryOp::Le) || !is_index_type(op->a.type()))
      return e;
    const bool is_below = op->op == BinaryOp::Lt;
    const Expr& bound = is_below ? op->b : op->a;
    const Expr start = rounded_down(is_below ? op->a : op->b, unit, facts);
    if (!start || !facts.divides(unit, bound)) return e;
    return is_below ? lt(start, bound) : le(bound, start);
  });
}

}  // namespace

Stmt share_tests(const Stmt& body, Facts& facts) {
  return rewrite<For>(body, [&](const For& loop, const Stmt& s) {
    const auto* guard = loop.body.as<If>();
    if (loop.loop_kind != LoopKind::Unrolled || !guard || guard->else_body ||
        reads_memory(guard->condition) || jumps_out(loop.body))
      return s;
    const int64_t extent = as_int(loop.extent).value();
    for (int64_t length = std::gcd(extent, kLongestRun); length >= kShortestRun; length /= 2) {
      const Var run(loop.var.name());
      const Var step("step");
      facts.define_index(run, i32(extent / length));
      facts.define_index(step, i32(length));
      const Substitution index{{loop.var, run * length + step}};
      const Expr test =
          without_low_parts(simplify(substitute(guard->condition, index), facts), length, facts);
      if (uses(test, step)) continue;
      const Stmt work = simplify(substitute(guard->then_body, index), facts);
      const Stmt steps(s.loc(), For{step, i32(length), work, LoopKind::Unrolled});
      return Stmt(s.loc(),
                  For{run, i32(extent / length), {s.loc(), If{test, steps}}, LoopKind::Unrolled});
    }
    return s;
  });
}

}  // namespace tw
