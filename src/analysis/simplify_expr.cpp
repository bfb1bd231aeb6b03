#include <numeric>
#include <set>

#include "analysis/linear.h"
#include "analysis/simplify.h"
#include "ir/traverse.h"
#include "support/integer.h"

namespace tw {
namespace {

/// `x op constant`, for a positive constant.
struct ByConstant {
  Expr x;
  int64_t constant;
};

std::optional<ByConstant> match(BinaryOp wanted, const Expr& e) {
  const auto* op = e.as<Binary>();
  const int64_t constant = op && op->op == wanted ? as_int(op->b).value_or(0) : 0;
  if (constant <= 0) return std::nullopt;
  return ByConstant{op->a, constant};
}

/// A number as `high * unit + low`.
struct Split {
  Linear high, low;
  int64_t unit;
};

Split split(const Linear& sum, int64_t unit) {
  Split parts{
      {sum.type, floor_div(sum.offset, unit)}, {sum.type, floor_mod(sum.offset, unit)}, unit};
  for (const auto& [term, factor] : sum.terms) {
    if (factor % unit == 0) {
      parts.high.terms[term] = factor / unit;
    } else {
      parts.low.terms[term] = factor;
    }
  }
  return parts;
}

/// Each rule takes operands that are simple already.
class Simplifier final : public Mutator {
 public:
  explicit Simplifier(const Facts& facts) : facts_(facts) {}

  using Mutator::mutate;
  Expr mutate(const Expr& original) override {
    const Expr e = mutate_children(original);
    if (const auto* op = e.as<Select>(); op && equal(op->if_true, op->if_false)) return op->if_true;
    if (e.type() == DType::Bool) return condition(e);
    if (!is_index_type(e.type()) || e.as<IntImm>()) return e;
    const Interval range = facts_.range(e);
    if (range.min == range.max) return constant(e.type(), range.min);
    if (const auto* op = e.as<Cast>()) return conversion(e, *op);
    if (const auto* op = e.as<Binary>()) return arithmetic(e, *op);
    return e.as<Unary>() ? sum(e) : e;
  }

 private:
  static Expr conversion(const Expr& e, const Cast& op) {
    const auto* inner = op.value.as<Cast>();
    const bool widened =
        inner && inner->value.type() == DType::I32 && op.value.type() == DType::I64;
    return widened ? inner->value : e;
  }

  Expr arithmetic(const Expr& e, const Binary& op) {
    const int64_t b = as_int(op.b).value_or(0);
    const bool floors = op.op == BinaryOp::Div || op.op == BinaryOp::Mod;
    switch (op.op) {
      case BinaryOp::Add:
      case BinaryOp::Sub:
      case BinaryOp::Mul: return sum(e);
      case BinaryOp::Div:
      case BinaryOp::TruncDiv:
        return b > 0 && (floors || facts_.range(op.a).min >= 0) ? quotient(op.a, b) : e;
      case BinaryOp::Mod:
      case BinaryOp::TruncMod:
        return b > 0 && (floors || facts_.range(op.a).min >= 0) ? remainder(op.a, b) : e;
      case BinaryOp::Shr: return b > 0 && b < 31 ? quotient(op.a, int64_t{1} << b) : e;
      case BinaryOp::Min:
      case BinaryOp::Max: {
        const Interval gap = difference(op.a, op.b);
        if (gap.max > 0 && gap.min < 0) return e;
        return (gap.max <= 0) == (op.op == BinaryOp::Min) ? op.a : op.b;
      }
      default: return e;
    }
  }

  Expr sum(const Expr& e) {
    Linear form = Linear::of(e);
    while (join_digits(form)) {
    }
    return form.overflowed ? e : form.expr();
  }

  /// x / c * c + x % c -> x, and x / c % n * c + x % c -> x % (c * n).
  bool join_digits(Linear& form) {
    for (const auto& [low, factor] : form.terms) {
      const auto digit = match(BinaryOp::Mod, low);
      if (!digit) continue;
      const auto [x, c] = *digit;
      for (const auto& [high, high_factor] : form.terms) {
        if (high_factor % c != 0 || high_factor / c != factor) continue;
        const auto wrapped = match(BinaryOp::Mod, high);
        if (!equal(wrapped ? wrapped->x : high, quotient(x, c))) continue;
        if (wrapped && !fits(form.type, wrapped->constant, c)) continue;
        Linear joined = form;
        joined.terms.erase(low);
        joined.terms.erase(high);
        joined.add(wrapped ? remainder(x, c * wrapped->constant) : x, factor);
        if (joined.terms.size() >= form.terms.size() && wrapped) continue;
        form = std::move(joined);
        return true;
      }
    }
    return false;
  }

  static bool fits(DType type, int64_t a, int64_t b) { return a <= Interval::of(type).max / b; }

  /// The split of `x` at the largest proper divisor of `c` whose low part cannot carry.
  std::optional<Split> split_without_carry(const Linear& x, int64_t c) {
    std::set<int64_t, std::greater<>> units;
    for (const auto& [term, factor] : x.terms) {
      for (const int64_t unit : std::set(units)) units.insert(std::gcd(unit, factor));
      units.insert(std::gcd(c, factor));
    }
    for (const int64_t unit : units) {
      if (unit == 1 || unit == c) continue;
      Split parts = split(x, unit);
      if (range(parts.low).within(0, unit - 1)) return parts;
    }
    return std::nullopt;
  }

  Expr quotient(const Expr& x, int64_t c) {
    if (c == 1) return x;
    const Split parts = split(Linear::of(x), c);
    const Expr rest = parts.low.expr();
    const Interval bounds = range(parts.low);
    if (!is_safe(parts.low)) return x / c;
    Expr result = rest / c;
    if (floor_div(bounds.min, c) == floor_div(bounds.max, c)) {
      result = constant(x.type(), floor_div(bounds.min, c));
    } else if (const auto finer = split_without_carry(parts.low, c)) {
      result = quotient(finer->high.expr(), c / finer->unit);
    } else if (const auto y = match(BinaryOp::Div, rest); y && fits(x.dtype(), y->constant, c)) {
      result = quotient(y->x, y->constant * c);
    } else if (const auto z = match(BinaryOp::Mod, rest); z && z->constant % c == 0) {
      result = remainder(quotient(z->x, c), z->constant / c);
    }
    return Linear::of(parts.high.expr() + result).expr();
  }

  Expr remainder(const Expr& x, int64_t c) {
    Linear rest = split(Linear::of(x), c).low;
    std::erase_if(rest.terms, [&](const auto& term) {
      return facts_.divides(c / std::gcd(c, term.second), term.first);
    });
    if (!is_safe(rest)) return x % c;
    const Interval bounds = range(rest);
    if (floor_div(bounds.min, c) == floor_div(bounds.max, c)) {
      return Linear::of(rest.expr() - floor_div(bounds.min, c) * c).expr();
    }
    if (const auto finer = split_without_carry(rest, c)) {
      const Expr high = remainder(finer->high.expr(), c / finer->unit);
      return Linear::of(high * finer->unit + finer->low.expr()).expr();
    }
    const Expr e = rest.expr();
    if (const auto y = match(BinaryOp::Mod, e); y && y->constant % c == 0)
      return remainder(y->x, c);
    return e % c;
  }

  /// The range of a sum that the program never computed, and so may not fit its type.
  Interval range(const Linear& form) const {
    Expr wide = i64(form.offset);
    for (const auto& [term, factor] : form.terms) {
      if (as_int(term) == INT64_MIN) return Interval::of(DType::I64);  // Folding it would wrap.
      wide = wide + cast(DType::I64, term) * factor;
    }
    return form.overflowed ? Interval::of(DType::I64) : facts_.range(wide);
  }

  /// Whether a part of a sum can be computed alone without overflow.
  bool is_safe(const Linear& part) const {
    const Interval limits = Interval::of(part.type);
    return range(part).within(limits.min, limits.max);
  }

  Interval difference(const Expr& a, const Expr& b) const {
    Linear gap = Linear::of(a);
    gap.add(b, -1);
    return range(gap);
  }

  /// The greatest that an index can be: what it is clamped to, or the end of its run-time extent.
  /// `factor` times that is added to `sum`.
  bool add_limit(Linear& sum, const Expr& index, int64_t factor) const {
    if (const auto* op = index.as<Binary>(); op && op->op == BinaryOp::Min)
      return sum.add(op->b, factor), true;
    const Expr extent = facts_.run_time_extent(index);
    if (!extent) return false;
    const auto whole = match(BinaryOp::Div, extent);
    if (whole && whole->constant > 0 && factor % whole->constant == 0) {
      sum.add(whole->x - whole->constant, factor / whole->constant);
    } else {
      sum.add(extent - 1, factor);
    }
    return true;
  }

  /// What `a - b` can be at most, if one index in it is at its limit.
  int64_t greatest_difference(const Expr& a, const Expr& b) const {
    Linear gap = Linear::of(a);
    gap.add(b, -1);
    int64_t most = INT64_MAX;
    for (const auto& [index, factor] : gap.terms) {
      Linear last = gap;
      if (factor <= 0 || !add_limit(last, index, factor)) continue;
      last.add(index, -factor);
      most = std::min(most, range(last).max);
    }
    return most;
  }

  Expr condition(const Expr& e) {
    if (const auto* op = e.as<Unary>(); op && op->op == UnaryOp::Not) return opposite(e, op->value);
    const auto* op = e.as<Binary>();
    if (!op) return e;
    if (op->op == BinaryOp::And || op->op == BinaryOp::Or) return equal(op->a, op->b) ? op->a : e;
    if (!is_comparison(op->op) || !is_index_type(op->a.type())) return e;

    Interval gap = difference(op->a, op->b);
    if (gap.max >= 0) gap.max = std::min(gap.max, greatest_difference(op->a, op->b));
    const auto decided = [&](bool always, bool never) {
      return always || never ? boolean(always) : e;
    };
    const bool apart = gap.min > 0 || gap.max < 0;
    switch (op->op) {
      case BinaryOp::Lt: return decided(gap.max < 0, gap.min >= 0);
      case BinaryOp::Le: return decided(gap.max <= 0, gap.min > 0);
      case BinaryOp::Eq: return decided(gap.within(0, 0), apart);
      default: return decided(apart, gap.within(0, 0));
    }
  }

  static Expr opposite(const Expr& e, const Expr& negated) {
    if (const auto* op = negated.as<Unary>(); op && op->op == UnaryOp::Not) return op->value;
    const auto* op = negated.as<Binary>();
    if (!op || is_float(op->a.dtype())) return e;  // NaN fails a comparison and its opposite.
    switch (op->op) {
      case BinaryOp::Lt: return le(op->b, op->a);
      case BinaryOp::Le: return lt(op->b, op->a);
      case BinaryOp::Eq: return ne(op->a, op->b);
      case BinaryOp::Ne: return eq(op->a, op->b);
      default: return e;
    }
  }

  const Facts& facts_;
};

}  // namespace

Expr simplify(const Expr& e, const Facts& facts) { return Simplifier(facts).mutate(e); }

}  // namespace tw
