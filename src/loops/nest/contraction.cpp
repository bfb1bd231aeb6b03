#include "loops/nest/contraction.h"

#include <algorithm>

namespace tw::loops {
namespace {

/// Without the casts between numbers of its kind that keep at least so many bits.
Expr uncast(Expr e, int least_bits) {
  for (const auto* op = e.as<Cast>(); op; op = e.as<Cast>()) {
    const DType from = op->value.dtype();
    if (is_float(from) != is_float(e.dtype()) || std::min(bits(from), bits(e.dtype())) < least_bits)
      break;
    e = Expr(op->value);
  }
  return e;
}

/// If `sum` is `element` plus some other terms: those, which may be none.
std::optional<Expr> other_terms(const Expr& sum, const Expr& element) {
  const Expr e = uncast(sum, bits(element.dtype()));
  if (equal(e, element)) return Expr();
  const auto* op = e.as<Binary>();
  if (!op || (op->op != BinaryOp::Add && op->op != BinaryOp::Sub)) return std::nullopt;
  const auto joined = [&](const Expr& rest, const Expr& term) {
    return rest                      ? binary(op->op, cast(e.dtype(), rest), term)
           : op->op == BinaryOp::Sub ? unary(UnaryOp::Neg, term)
                                     : term;
  };
  if (const auto rest = other_terms(op->a, element)) return joined(*rest, op->b);
  const auto rest = op->op == BinaryOp::Add ? other_terms(op->b, element) : std::nullopt;
  return rest ? std::optional(joined(*rest, op->a)) : std::nullopt;
}

template <class... Parts>
[[noreturn]] void refuse(const Statement& s, const Parts&... parts) {
  throw std::invalid_argument(cat(s.name, " is not a matrix product: ", parts...));
}

/// A float that was only widened.
Expr narrowest(const Expr& e) {
  const auto* op = e.as<Cast>();
  const bool widens = op && is_float(op->value.dtype()) && is_float(e.dtype()) &&
                      bits(op->value.dtype()) < bits(e.dtype());
  return widens ? narrowest(op->value) : e;
}

void gather_factors(const Expr& e, std::vector<Expr>& factors) {
  const auto* op = narrowest(e).as<Binary>();
  if (!op || op->op != BinaryOp::Mul) return factors.push_back(narrowest(e));
  gather_factors(op->a, factors);
  gather_factors(op->b, factors);
}

class Factoring {
 public:
  Factoring(const Statement& s, Contraction& into) : s_(s), into_(into) {}

  void add(const Expr& terms, bool negated) {
    const Expr e = narrowest(terms);
    if (const auto* op = e.as<Unary>(); op && op->op == UnaryOp::Neg)
      return add(op->value, !negated);
    if (const auto* op = e.as<Binary>();
        op && (op->op == BinaryOp::Add || op->op == BinaryOp::Sub)) {
      add(op->a, negated);
      return add(op->b, negated != (op->op == BinaryOp::Sub));
    }
    std::vector<Expr> factors, left, right;
    gather_factors(e, factors);
    for (const Expr& factor : factors) {
      if (uses(factor, into_.row) && uses(factor, into_.column))
        refuse(s_, factor, " depends on both '", into_.row.name(), "' and '", into_.column.name(),
               "'");
      (uses(factor, into_.column) ? right : left).push_back(factor);
    }
    if (left.empty() || right.empty()) refuse(s_, e, " is not a product of a row and a column");
    // An integer's negation may not fit its own type.
    const DType narrow = operand_type(left, right);
    const DType type = negated && !is_float(narrow) ? into_.sum_type : narrow;
    const Expr scaled = product(left, type);
    into_.products.push_back(
        {negated ? unary(UnaryOp::Neg, scaled) : scaled, product(right, type)});
  }

 private:
  /// Tensor cores take two narrow operands of one type.
  DType operand_type(const std::vector<Expr>& left, const std::vector<Expr>& right) const {
    const auto stored = [](const Expr& e) {
      const auto* op = e.as<Cast>();
      return op && op->value.dtype() == DType::I8 && e.dtype() == DType::I32 ? DType::I8
                                                                             : e.dtype();
    };
    const DType type = stored(left[0]);
    const bool is_narrow = into_.sum_type == DType::F32
                               ? is_narrow_float(type)
                               : type == DType::I8 && into_.sum_type == DType::I32;
    return left.size() + right.size() == 2 && is_narrow && stored(right[0]) == type
               ? type
               : into_.sum_type;
  }

  static Expr product(const std::vector<Expr>& factors, DType type) {
    if (const auto* op = factors[0].as<Cast>();
        op && op->value.dtype() == type && type == DType::I8)
      return op->value;
    Expr result = cast(type, factors[0]);
    for (size_t i = 1; i < factors.size(); ++i) result = result * cast(type, factors[i]);
    return result;
  }

  const Statement& s_;
  Contraction& into_;
};

}  // namespace

bool mark_as_reduction(Statement& s) {
  if (s.reduction || bytes(s.target->dtype) < 2) return s.reduction.has_value();
  const Expr element = s.element();
  const auto* op = s.value.as<Binary>();
  if (op && (op->op == BinaryOp::Min || op->op == BinaryOp::Max) &&
      (equal(op->a, element) || equal(op->b, element))) {
    s.reduction = op->op;
    s.value = Expr(equal(op->a, element) ? op->b : op->a);
  } else if (const Expr terms = other_terms(s.value, element).value_or(Expr())) {
    s.reduction = BinaryOp::Add;
    s.value = terms;
  }
  return s.reduction.has_value();
}

Contraction Contraction::of(const Statement& s, const Vars& loops) {
  if (s.reduction != BinaryOp::Add) refuse(s, "it is no sum that is marked as a reduction");
  if (!is_int(s.predicate, 1)) refuse(s, "it is under a condition that is not affine");
  // The loops in the order of the axes of the result that they move along.
  Vars moving;
  for (const Expr& index : s.indices) {
    const auto moves = [&](const Var& var) { return uses(index, var); };
    if (!is_affine(index) || std::ranges::count_if(loops, moves) > 1)
      refuse(s, "the index ", index, " must be affine in one of these loops at most");
    const auto found = std::ranges::find_if(loops, moves);
    if (found != loops.end() && std::ranges::count(moving, *found) == 0) moving.push_back(*found);
  }
  if (moving.size() != 2) refuse(s, "two of these loops must pick the element, and one not");
  const Var depth = *std::ranges::find_if(
      loops, [&](const Var& v) { return std::ranges::count(moving, v) == 0; });
  const DType widest =
      bits(s.value.dtype()) > bits(s.target->dtype) ? s.value.dtype() : s.target->dtype;
  Contraction found{moving[0], moving[1], depth, {}, is_narrow_float(widest) ? DType::F32 : widest};
  Factoring(s, found).add(s.value, false);

  return found;
}

std::optional<Contraction> Contraction::find(const Statement& s, const Vars& loops) {
  try {
    return of(s, loops);
  } catch (const std::invalid_argument&) {
    return std::nullopt;
  }
}

}  // namespace tw::loops
