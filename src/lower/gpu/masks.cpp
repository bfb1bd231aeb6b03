#include "lower/gpu/masks.h"

#include <algorithm>
#include <cmath>
#include <span>

#include "analysis/corners.h"
#include "analysis/effects.h"
#include "analysis/uniformity.h"
#include "ir/traverse.h"

namespace tw {
namespace {

bool is_minus_infinity(const Expr& e) {
  return e.as<FloatImm>() && e.as<FloatImm>()->value == -INFINITY;
}

/// A loop's one statement, as a test, what it does within the mask, and the test's value there.
struct Mask {
  Expr test;
  Stmt within;
  bool passes;
};

std::optional<Mask> as_mask(const Stmt& s) {
  if (const auto* op = s.as<If>()) {
    const auto hides = [](const Stmt& arm) {
      return arm.as<Store>() && is_minus_infinity(arm.as<Store>()->value);
    };
    if (hides(op->then_body)) return Mask{op->condition, op->else_body, false};
    if (hides(op->else_body)) return Mask{op->condition, op->then_body, true};
  }
  const auto* store = s.as<Store>();
  const auto* choice = store ? store->value.as<Select>() : nullptr;
  if (!choice || is_minus_infinity(choice->if_true) == is_minus_infinity(choice->if_false))
    return std::nullopt;
  const bool passes = is_minus_infinity(choice->if_false);
  const Store kept{store->buffer, store->indices, passes ? choice->if_true : choice->if_false};
  return Mask{choice->condition, {s.loc(), kept}, passes};
}

/// The fragment that a loop does nothing but zero, if there is one.
Buffer zeroed_by(const Parallel& loop) {
  const auto* store = loop.body.as<Store>();
  const bool zeroes = store && store->buffer.in(Scope::Fragment) &&
                      equal(store->value, constant(store->value.type(), 0)) &&
                      equal(store->indices, {loop.vars.begin(), loop.vars.end()}) &&
                      equal(loop.extents, store->buffer->shape);
  return zeroes ? store->buffer : Buffer();
}

/// Has the next user of `sums` clear them if `condition` holds, if that is a product into them all.
bool leave_to_product(const Buffer& sums, const Expr& condition, std::span<Stmt> later) {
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

Stmt split(const Stmt& s, std::span<Stmt> later, Facts& facts) {
  const auto* loop = s.as<Parallel>();
  if (const Buffer sums = zeroed_by(*loop); sums && leave_to_product(sums, boolean(true), later))
    return {};
  const std::optional<Mask> mask = as_mask(loop->body);
  const Expr test = mask ? always(mask->test, mask->passes, *loop) : Expr();
  if (!test || !effects_of(s).writes.begin()->in(Scope::Fragment) ||
      effects_of(s).writes.size() > 1 ||
      !std::ranges::all_of(effects_of(test).reads,
                           [](const Buffer& b) { return b.in(Scope::Global); }))
    return s;

  Code code(s.loc(), facts);
  const Var within = code.let("within_mask", test);
  Parallel plain = *loop;
  plain.body = mask->within;
  const Buffer sums = zeroed_by(plain);
  const bool is_idle = !plain.body || (sums && leave_to_product(sums, within, later));
  code.add(If{negation(within), s, is_idle ? Stmt() : clone({s.loc(), plain})});
  return code.finish();
}

}  // namespace

Stmt split_masks(const Stmt& body, GpuContext& context) {
  const Uniformity uniformity(body, {context.kernel.thread});
  return rewrite<For>(body, [&](For loop, const Stmt& s) {
    if (loop.stages == 0 || !contains<Gemm>(s)) return s;
    std::vector<Stmt> stmts = statements(loop.body);
    for (size_t i = 0; i < stmts.size(); ++i) {
      if (stmts[i].as<Parallel>() && !uniformity.observes_threads(stmts[i]))
        stmts[i] = split(stmts[i], std::span(stmts).subspan(i + 1), context.facts);
    }
    loop.body = block(stmts);
    return Stmt(s.loc(), loop);
  });
}

}  // namespace tw
