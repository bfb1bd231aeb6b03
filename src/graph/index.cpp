#include "graph/index.h"

#include <algorithm>
#include <map>
#include <numeric>

#include "support/error.h"
#include "support/integer.h"

namespace tilewright::graph {
namespace {

constexpr tw::DType kIndex = tw::DType::I64;

struct Monomial {
  int64_t factor;
  Terms atoms;  ///< Sorted.

  static Monomial of(const Term& term) {
    if (term.is(Kind::Constant) || term.is(Kind::Product)) return {term->number, term->operands};
    return {1, {term}};
  }

  Term term() const {
    if (atoms.empty() || factor == 0) return factor;
    return factor == 1 && atoms.size() == 1 ? atoms[0] : Term(Kind::Product, kIndex, factor, atoms);
  }

  std::optional<Monomial> over(const Monomial& divisor) const {
    if (divisor.factor == 0 || factor % divisor.factor != 0 ||
        !std::ranges::includes(atoms, divisor.atoms))
      return std::nullopt;
    Monomial quotient{factor / divisor.factor, {}};
    std::ranges::set_difference(atoms, divisor.atoms, std::back_inserter(quotient.atoms));
    return quotient;
  }

  Monomial gcd(const Monomial& other) const {
    Monomial common{std::gcd(factor, other.factor), {}};
    std::ranges::set_intersection(atoms, other.atoms, std::back_inserter(common.atoms));
    return common;
  }

  /// The atoms that depend on axes, and the product of all else.
  std::pair<Terms, Monomial> split() const {
    std::pair<Terms, Monomial> parts{{}, {factor, {}}};
    for (const Term& atom : atoms) {
      const bool varies = atom->axes != 0 || atom.is(Kind::Clamp);
      (varies ? parts.first : parts.second.atoms).push_back(atom);
    }
    return parts;
  }
};

using Polynomial = std::vector<Monomial>;

Polynomial monomials_of(const Term& index) {
  if (!index.is(Kind::Sum)) return {Monomial::of(index)};
  Polynomial all{{index->number, {}}};
  for (const Term& operand : index->operands) all.push_back(Monomial::of(operand));
  return all;
}

Term collected(const Polynomial& polynomial) {
  std::map<Terms, int64_t> factors;
  for (const Monomial& m : polynomial) factors[m.atoms] += m.factor;
  const int64_t constant = std::exchange(factors[{}], 0);
  Terms operands;
  for (const auto& [atoms, factor] : factors) {
    if (factor != 0) operands.push_back(Monomial{factor, atoms}.term());
  }
  if (operands.empty()) return constant;
  if (operands.size() == 1 && constant == 0) return operands[0];
  return {Kind::Sum, kIndex, constant, operands};
}

/// An index as `divisor * first + second`, where the first takes all that it can.
std::pair<Term, Term> divided(const Term& index, const Monomial& divisor) {
  Polynomial whole, rest;
  for (const Monomial& m : monomials_of(index)) {
    if (const auto quotient = m.over(divisor)) {
      whole.push_back(*quotient);
    } else if (m.atoms.empty() && divisor.atoms.empty()) {
      whole.push_back({tw::floor_div(m.factor, divisor.factor), {}});
      rest.push_back({m.factor - whole.back().factor * divisor.factor, {}});
    } else {
      rest.push_back(m);
    }
  }
  return {collected(whole), collected(rest)};
}

/// Whether an index without axes is provably not negative.
bool is_natural(const Term& index) {
  if (index.is(Kind::Constant)) return index->number >= 0;
  Rewriter from_least;
  for (const Monomial& m : monomials_of(index)) {
    for (const Term& atom : m.atoms) {
      if (atom.is(Kind::Quotient) ? !is_natural(atom[0]) : atom->operands.empty()) return false;
      from_least.replace(atom, atom.is(Kind::Symbol) ? atom + atom[0] : atom);
    }
  }
  return std::ranges::all_of(monomials_of(from_least(index)),
                             [](const Monomial& m) { return m.factor >= 0; });
}

/// The least or the greatest value of an index, in terms of sizes. It may be unknown.
Term extreme(const Term& index, bool is_greatest) {
  if (index.is(Kind::Constant) || index.is(Kind::Symbol)) return index;
  if (index.is(Kind::Axis) || index.is(Kind::Clamp))
    return is_greatest ? index->operands.back() - 1 : 0;
  if (index.is(Kind::Quotient)) {
    const Term dividend = extreme(index[0], is_greatest);
    return dividend == index[0] ? index : dividend ? dividend / index[1] : Term();
  }
  Terms parts;
  for (const Monomial& m : monomials_of(index)) {
    const auto [varying, fixed] = m.split();
    if (varying.empty()) {
      parts.push_back(m.term());
      continue;
    }
    const Term end = extreme(varying[0], is_greatest == (m.factor > 0));
    if (varying.size() > 1 || !end || !is_natural(Monomial{1, fixed.atoms}.term())) return {};
    parts.push_back(end * fixed.term());
  }
  return sum_of(parts);
}

bool is_never_negative(const Term& index) {
  const Term least = extreme(index, false);
  return least && is_natural(least);
}

}  // namespace

Term symbol(int number, std::optional<int64_t> least) {
  return {Kind::Symbol, kIndex, number, least ? Terms{*least} : Terms()};
}

Term axis(int number, const Term& extent) {
  return extent == 1 ? Term(0) : Term(Kind::Axis, kIndex, number, {extent});
}

Terms axes_of(const Terms& extents, int first) {
  Terms axes;
  for (const Term& extent : extents) axes.push_back(axis(first++, extent));
  return axes;
}

Term sum_of(const Terms& indices) {
  Polynomial all;
  for (const Term& index : indices) std::ranges::move(monomials_of(index), std::back_inserter(all));
  return collected(all);
}

Term product_of(const Terms& indices) {
  return std::accumulate(indices.begin(), indices.end(), Term(1), std::multiplies());
}

Term operator+(const Term& a, const Term& b) { return sum_of({a, b}); }
Term operator-(const Term& a, const Term& b) { return a + b * -1; }

Term operator*(const Term& a, const Term& b) {
  Polynomial all;
  for (const Monomial& x : monomials_of(a)) {
    for (const Monomial& y : monomials_of(b)) {
      all.push_back({x.factor * y.factor, {}});
      std::ranges::merge(x.atoms, y.atoms, std::back_inserter(all.back().atoms));
    }
  }
  return collected(all);
}

Term operator/(const Term& a, const Term& size) {
  if (size == 0) return 0;  // It indexes an empty tensor.
  const Monomial divisor = Monomial::of(size);
  const auto [whole, rest] = divided(a, divisor);
  if (is_within(rest, size)) return whole;
  if (is_within(rest + size, size)) return whole - 1;
  if (rest.is(Kind::Quotient)) return whole + rest[0] / (rest[1] * size);
  // Low digits that cannot carry make no difference.
  for (const Monomial& m : monomials_of(rest)) {
    const Monomial unit = m.gcd(divisor);
    if (m.atoms.empty() || unit.term() == 1) continue;
    const auto [high, low] = divided(rest, unit);
    if (is_within(low, unit.term())) return whole + high / divisor.over(unit).value().term();
  }
  return whole + Term(Kind::Quotient, kIndex, 0, {rest, size});
}

Term operator%(const Term& a, const Term& size) { return a - a / size * size; }

Term clamp(const Term& integer, const Term& extent) {
  const Term index = integer.is(Kind::Position) ? integer[0] : integer;
  if ((index.is_index() || index.is(Kind::Constant)) && is_within(index, extent)) return index;
  if (extent == 0 || extent == 1) return 0;
  return {Kind::Clamp, kIndex, 0, {integer, extent}};
}

Term is_less(const Term& a, const Term& b) {
  if (is_never_negative(a - b)) return number(tw::DType::Bool, 0);
  if (is_never_negative(b - a - 1)) return number(tw::DType::Bool, 1);
  return {Kind::IsNegative, tw::DType::Bool, 0, {a - b}};
}

bool tests_indices(const Term& condition) {
  if (!condition.is(Kind::Binary) && !condition.is(Kind::Unary))
    return condition.is(Kind::IsNegative);
  return std::ranges::all_of(condition->operands, tests_indices);
}

Term exact_quotient(const Term& a, const Term& size) {
  if (size == 0) return {};
  const auto [whole, rest] = divided(a, Monomial::of(size));
  return rest == 0 ? whole : Term();
}

bool is_within(const Term& index, const Term& end) {
  return is_never_negative(index) && is_never_negative(end - index - 1);
}

Term offset_of(const Terms& indices, const Terms& strides) {
  Terms parts;
  std::ranges::transform(indices, strides, std::back_inserter(parts), std::multiplies());
  return sum_of(parts);
}

Terms digits_of(const Term& offset, const Terms& shape) {
  Terms digits;
  bool is_first = true;
  for (const Term& stride : dense_strides(shape)) {
    const Term& extent = shape[digits.size()];
    const Term above = offset / stride;
    digits.push_back(extent == 1 ? 0 : std::exchange(is_first, false) ? above : above % extent);
  }
  return digits;
}

Terms dense_strides(const Terms& shape, std::vector<int> order) {
  while (order.size() < shape.size()) order.push_back(static_cast<int>(order.size()));
  Terms strides(shape.size());
  Term step = 1;
  for (auto it = order.rbegin(); it != order.rend(); step = step * shape[*it++])
    strides[*it] = step;
  return strides;
}

std::optional<Affine> Affine::of(const Term& index) {
  Affine affine{0, {}};
  for (const Monomial& m : monomials_of(index)) {
    const auto [varying, fixed] = m.split();
    if (varying.empty()) {
      affine.start = affine.start + m.term();
    } else if (varying.size() == 1 && varying[0].is(Kind::Axis)) {
      const Term stride = affine.stride(varying[0]) + fixed.term();
      affine.strides[varying[0]] = stride;
    } else {
      return std::nullopt;
    }
  }
  return affine;
}

std::optional<std::pair<Term, Term>> wanted_split(const Terms& roots) {
  for (const Term& quotient : terms_in(roots, Kind::Quotient)) {
    for (const Monomial& m : monomials_of(quotient[0])) {
      auto [varying, fixed] = m.split();
      if (varying.size() != 1 || !varying[0].is(Kind::Axis)) continue;
      fixed.factor = std::abs(fixed.factor);
      const Term &extent = varying[0][0], inner = exact_quotient(quotient[1], fixed.term());
      if (inner && inner != 1 && inner != extent && exact_quotient(extent, inner))
        return std::pair(varying[0], inner);
    }
  }
  return std::nullopt;
}

int64_t evaluate(const Term& index, const Sizes& sizes, const Term& stepped) {
  const auto of = [&](const Term& operand) { return evaluate(operand, sizes, stepped); };
  int64_t value = index->number;
  switch (index->kind) {
    case Kind::Constant: return value;
    case Kind::Symbol: return sizes.at(value);
    case Kind::Axis: return index == stepped ? 1 : 0;
    case Kind::Clamp: return 0;
    case Kind::Quotient: return tw::floor_div(of(index[0]), std::max<int64_t>(of(index[1]), 1));
    case Kind::Sum:
      for (const Term& operand : index->operands) value += of(operand);
      return value;
    case Kind::Product:
      for (const Term& operand : index->operands) value *= of(operand);
      return value;
    default: throw tw::InternalError("data stands for an index");
  }
}

}  // namespace tilewright::graph
