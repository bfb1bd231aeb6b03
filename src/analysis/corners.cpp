#include "analysis/corners.h"

#include <algorithm>

#include "analysis/linear.h"
#include "ir/traverse.h"

namespace tw {
namespace {

bool varies(const Expr& e, const Parallel& loop) {
  return std::ranges::any_of(loop.vars, [&](const Var& var) { return uses(e, var); });
}

const Binary* as_inequality(const Expr& test) {
  const auto* op = test.as<Binary>();
  const bool compares = op && (op->op == BinaryOp::Lt || op->op == BinaryOp::Le);
  return compares && is_index_type(op->a.type()) ? op : nullptr;
}

/// The iteration in which a linear integer is greatest, or least.
std::optional<Substitution> extreme_corner(const Expr& e, bool greatest, const Parallel& loop) {
  Substitution corner;
  for (size_t axis = 0; axis < loop.vars.size(); ++axis) {
    const std::optional<int64_t> slope = slope_in(e, loop.vars[axis]);
    if (!slope) return std::nullopt;
    corner[loop.vars[axis]] = (*slope > 0) == greatest ? loop.extents[axis] - 1 : i32(0);
  }
  return corner;
}

/// With a steeper slope, an int32 could make up for what `difference` cuts off.
constexpr int64_t kSteepest = 1 << 29;

/// `b - a` in int64, which stops at about 2^61 either way.
Expr difference(const Expr& b, const Expr& a) {
  if (b.dtype() != DType::I64) return cast(DType::I64, b) - cast(DType::I64, a);
  const int64_t most = int64_t{1} << 59;
  return max(min(b / 4 - a / 4, i64(most)), i64(-most)) * 4 + (b % 4 - a % 4);
}

/// Of `a < b + slack`.
Hull hull_below(const Expr& a, const Expr& b, int slack, const Var& x, const Parallel& loop) {
  const std::optional<int64_t> slope = slope_in(a - b, x);
  std::optional<Substitution> best = extreme_corner(a - b, false, loop);
  if (!slope || !best || *slope > kSteepest || *slope < -kSteepest) return {.is_tight = false};
  (*best)[x] = constant(x.type(), 0);
  // It must exceed `slope * x`.
  const Expr room = difference(substitute(b, *best), substitute(a, *best)) + slack;
  if (*slope > 0) return {.end = ceil_div(room, *slope)};
  if (*slope < 0) return {.first = (0 - room) / -*slope + 1};
  return {.end = select(lt(0, room), i64(INT32_MAX), i64(INT32_MIN))};
}

Hull hull_where(const Expr& test, bool wanted, const Var& x, const Parallel& loop) {
  if (const auto* op = as_inequality(test)) {
    const bool is_strict = op->op == BinaryOp::Lt;
    return wanted ? hull_below(op->a, op->b, is_strict ? 0 : 1, x, loop)
                  : hull_below(op->b, op->a, is_strict ? 1 : 0, x, loop);
  }
  if (!uses(test, x) && !varies(test, loop))
    return {.end = select(wanted ? test : negation(test), i64(INT32_MAX), i64(INT32_MIN))};
  if (const auto* op = test.as<Unary>(); op && op->op == UnaryOp::Not)
    return hull_where(op->value, !wanted, x, loop);
  const auto* op = test.as<Binary>();
  if (!op || (op->op != BinaryOp::And && op->op != BinaryOp::Or)) return {.is_tight = false};

  const Hull a = hull_where(op->a, wanted, x, loop), b = hull_where(op->b, wanted, x, loop);
  const bool are_tight = a.is_tight && b.is_tight;
  if ((op->op == BinaryOp::And) == wanted) {
    const auto inner = [](BinaryOp pick, const Expr& p, const Expr& q) {
      return p && q ? binary(pick, p, q) : p ? p : q;
    };
    return {inner(BinaryOp::Max, a.first, b.first), inner(BinaryOp::Min, a.end, b.end), are_tight};
  }
  return {a.first && b.first ? min(a.first, b.first) : Expr(),
          a.end && b.end ? max(a.end, b.end) : Expr(),
          are_tight && ((!a.first && !b.first) || (!a.end && !b.end))};
}

}  // namespace

std::optional<int64_t> slope_in(const Expr& e, const Var& x) {
  if (!uses(e, x)) return 0;
  if (!is_index_type(e.type())) return std::nullopt;
  if (e.same_as(x)) return 1;
  if (const auto* op = e.as<Cast>())
    return e.dtype() == DType::I64 ? slope_in(op->value, x) : std::nullopt;
  int64_t sum = 0;
  for (const auto& [term, factor] : Linear::of(e).terms) {
    const std::optional<int64_t> slope = equal(term, e) ? std::nullopt : slope_in(term, x);
    int64_t part = 0;
    if (!slope || __builtin_mul_overflow(*slope, factor, &part) ||
        __builtin_add_overflow(sum, part, &sum))
      return std::nullopt;
  }
  return sum;
}

Expr always(const Expr& test, bool wanted, const Parallel& loop) {
  if (!varies(test, loop)) return wanted ? test : negation(test);
  if (const auto* op = test.as<Unary>(); op && op->op == UnaryOp::Not)
    return always(op->value, !wanted, loop);
  if (const auto* op = test.as<Binary>();
      op && (op->op == BinaryOp::And || op->op == BinaryOp::Or)) {
    const Expr a = always(op->a, wanted, loop);
    const Expr b = always(op->b, wanted, loop);
    if ((op->op == BinaryOp::And) == wanted) return a && b ? both(a, b) : Expr();
    return a && b ? either(a, b) : a ? a : b;
  }
  const auto* op = as_inequality(test);
  const auto worst = op ? extreme_corner(op->a - op->b, wanted, loop) : std::nullopt;
  return worst ? always(substitute(test, *worst), wanted, loop) : Expr();
}

Hull hull_of(const Expr& test, const Var& x, const Parallel& loop) {
  return hull_where(test, true, x, loop);
}

}  // namespace tw
