#include "loops/sets/bounds.h"

#include <algorithm>

#include "analysis/linear.h"
#include "analysis/simplify.h"

namespace tw::loops {
namespace {

/// The order of isl's constraints depends on its history, and that of the result does not.
Expr fold(BinaryOp op, std::vector<Expr> values) {
  std::ranges::sort(values, StructuralLess());
  Expr result = values.front();
  for (size_t i = 1; i < values.size(); ++i) result = index_binary(op, result, values[i]);
  return result;
}

/// What the constraints of a piece without divisions say of a variable.
struct Limits {
  Limits(const Var& var, const Set::Piece& piece) {
    for (const Set::Constraint& constraint : piece) {
      const auto at = [&](int n) {
        return substitute(constraint.value, {{var, constant(var.type(), n)}});
      };
      const int64_t factor = Linear::of(at(1) - at(0)).offset;
      all = both(all, constraint.holds());
      if (factor == 0) {
        others = both(others, constraint.holds());
        continue;
      }
      const Expr scaled = factor > 0 ? 0 - at(0) : at(0);
      if (factor > 0 || constraint.is_equality) lower.push_back(ceil_div(scaled, std::abs(factor)));
      if (factor < 0 || constraint.is_equality) upper.push_back(scaled / std::abs(factor));
    }
  }

  bool are_closed() const { return !lower.empty() && !upper.empty(); }
  Expr first() const { return fold(BinaryOp::Max, lower); }
  Expr last() const { return fold(BinaryOp::Min, upper); }

  std::vector<Expr> lower, upper;
  Expr all = boolean(true), others = boolean(true);
};

Expr tidy(const Var& var, const Expr& e) { return simplify(cast(var.dtype(), e), Facts()); }

Bounds between(const Var& var, const Expr& first, const Expr& last, const Expr& implied,
               const Expr& needed) {
  return {tidy(var, first), tidy(var, index_binary(BinaryOp::Sub, last, first) + 1), implied,
          needed};
}

}  // namespace

std::optional<Bounds> bounds_of(const Var& var, const Set& set, const Set& context) {
  for (const Set::Piece& piece : set.hull().given(context).hull().pieces()) {
    if (const Limits limits(var, piece); limits.are_closed())
      return between(var, limits.first(), limits.last(), limits.all, limits.others);
  }
  // The hull of ranges that end at N and at M has no end.
  std::vector<Expr> firsts, lasts;
  for (const Set::Piece& piece : set.relaxed().given(context).relaxed().pieces()) {
    const Limits limits(var, piece);
    if (!limits.are_closed()) return std::nullopt;
    firsts.push_back(limits.first());
    lasts.push_back(limits.last());
  }
  const Expr yes = boolean(true);
  if (firsts.empty()) return between(var, i32(0), i32(-1), yes, boolean(false));
  return between(var, fold(BinaryOp::Min, firsts), fold(BinaryOp::Max, lasts), yes, yes);
}

std::optional<Bounds> box_of(const Var& var, const Set& set) {
  std::vector<Expr> starts;
  if (const auto least = set.least(var)) starts.push_back(constant(var.type(), *least));
  for (const Set::Piece& piece : set.relaxed().pieces()) {
    for (const Expr& start : Limits(var, piece).lower) starts.push_back(tidy(var, start));
  }
  std::optional<Bounds> best;
  for (const Expr& start : starts) {
    const auto low = set.least(var - start);
    const auto high = low ? set.greatest(var - start) : std::nullopt;
    if (!high || (best && *high - *low + 1 >= as_int(best->count))) continue;
    const Expr inside = both(le(start + *low, var), le(var, start + *high));
    best = between(var, start + *low, start + *high, inside, boolean(true));
  }
  return best;
}

}  // namespace tw::loops
