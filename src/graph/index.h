#pragma once

#include <optional>

#include "graph/term.h"

/// Indices as polynomials in sizes, axes and quotients. A remainder is written with its quotient,
/// so the digits of a number add up to it again without a rule, and so reshapes cancel.
///
/// A size is a product of a number and of symbols.
namespace tilewright::graph {

/// The value of each symbol.
using Sizes = std::vector<int64_t>;

Term symbol(int number, std::optional<int64_t> least);
/// One of extent 1 is just 0.
Term axis(int number, const Term& extent);
Terms axes_of(const Terms& extents, int first = 0);

Term operator+(const Term& a, const Term& b);
Term operator-(const Term& a, const Term& b);
Term operator*(const Term& a, const Term& b);
Term operator/(const Term& a, const Term& size);
Term operator%(const Term& a, const Term& size);
Term sum_of(const Terms& indices);
Term product_of(const Terms& indices);
Term clamp(const Term& integer, const Term& extent);
Term is_less(const Term& a, const Term& b);

/// Whether a bool follows from comparisons of indices alone.
bool tests_indices(const Term& condition);

/// `a / b`, if that is exact whatever the symbols are.
Term exact_quotient(const Term& a, const Term& size);

/// Whether it is provably from 0 up, and below `end`.
bool is_within(const Term& index, const Term& end);

Term offset_of(const Terms& indices, const Terms& strides);
Terms digits_of(const Term& offset, const Terms& shape);

/// Those of dense storage whose axes lie in that order, the slowest first; by default, row-major.
Terms dense_strides(const Terms& shape, std::vector<int> order = {});

/// An index that is `start`, plus a multiple of each axis.
struct Affine {
  Term start;
  TermMap<Term> strides;

  static std::optional<Affine> of(const Term& index);
  Term stride(const Term& axis) const { return strides.contains(axis) ? strides.at(axis) : 0; }
};

/// An axis within these terms, and a divisor of its extent, such that splitting it there would
/// simplify a quotient.
std::optional<std::pair<Term, Term>> wanted_split(const Terms& roots);

/// With data as 0, and all axes too except for `stepped`, which is 1.
int64_t evaluate(const Term& index, const Sizes& sizes, const Term& stepped = {});

/// How far an offset moves with the first step along an axis.
inline int64_t pace(const Term& offset, const Term& axis, const Sizes& sizes) {
  return std::abs(evaluate(offset, sizes, axis) - evaluate(offset, sizes));
}

}  // namespace tilewright::graph
