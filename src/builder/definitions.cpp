#include "builder/definitions.h"

#include <algorithm>
#include <set>

#include "ir/operators.h"
#include "ir/traverse.h"

namespace tw {
namespace {

/// Opaque factors, in order.
using Term = std::multiset<Expr, StructuralLess>;

struct TermLess {
  bool operator()(const Term& a, const Term& b) const {
    return std::ranges::lexicographical_compare(a, b, StructuralLess());
  }
};

/// A constant plus multiples of terms.
struct Sum {
  const std::map<Var, Expr>& definitions;
  const std::map<Var, int64_t>* opaque = nullptr;
  int64_t constant = 0;
  std::map<Term, int64_t, TermLess> terms{};

  void add(const Expr& e, int64_t scale) {
    if (const auto n = as_int(e)) {
      constant += *n * scale;
    } else if (!add_parts(e, scale)) {
      add(Term{e}, scale);
    }
  }

  void add(const Term& term, int64_t scale) {
    if ((terms[term] += scale) == 0) terms.erase(term);
  }

  bool add_product(const Expr& a, const Expr& b, int64_t scale) {
    constexpr size_t kMostTerms = 16;
    Sum x{definitions, opaque};
    Sum y{definitions, opaque};
    x.add(a, scale);
    y.add(b, 1);
    if (x.terms.size() * y.terms.size() > kMostTerms) return false;
    constant += x.constant * y.constant;
    for (const auto& [term, times] : y.terms) add(term, times * x.constant);
    for (const auto& [term, times] : x.terms) {
      add(term, times * y.constant);
      for (const auto& [factors, other] : y.terms) {
        Term product = term;
        product.insert(factors.begin(), factors.end());
        add(product, times * other);
      }
    }
    return true;
  }

  bool add_parts(const Expr& e, int64_t scale) {
    // Narrow types wrap, so their sums are opaque.
    if (bytes(e.dtype()) < 4) return false;
    if (e.as<Variable>()) {
      const auto found = definitions.find(Var::from(e));
      if (found == definitions.end() || (opaque && opaque->contains(found->first))) return false;
      add(found->second, scale);
      return true;
    }
    if (const auto* op = e.as<Cast>(); op && is_integer(op->value.dtype())) {
      if (bytes(op->value.dtype()) > bytes(e.dtype())) return false;
      add(op->value, scale);
      return true;
    }
    if (const auto* op = e.as<Unary>(); op && op->op == UnaryOp::Neg) {
      add(op->value, -scale);
      return true;
    }
    const auto* op = e.as<Binary>();
    if (!op) return false;
    if (op->op == BinaryOp::Add || op->op == BinaryOp::Sub) {
      add(op->a, scale);
      add(op->b, op->op == BinaryOp::Add ? scale : -scale);
      return true;
    }
    return op->op == BinaryOp::Mul && add_product(op->a, op->b, scale);
  }
};

}  // namespace

void Definitions::add(const Var& var, const Expr& value) {
  // Two reads of one element need not agree, so such a name stands for itself alone.
  if (is_integer(value.dtype()) && !reads_memory(value)) values_.emplace(var, value);
}

std::optional<int64_t> Definitions::difference(const Expr& a, const Expr& b) const {
  Sum sum{values_};
  sum.add(a, 1);
  sum.add(b, -1);
  return sum.terms.empty() ? std::optional(sum.constant) : std::nullopt;
}

bool Definitions::is_multiple(const Expr& e, int64_t factor) const {
  Sum sum{values_};
  sum.add(e, 1);
  return sum.constant % factor == 0 && std::ranges::all_of(sum.terms, [&](const auto& term) {
           return term.second % factor == 0;
         });
}

bool Definitions::counts_backward(const Expr& e) const {
  Sum sum{values_, &counters_};
  sum.add(e, 1);
  int64_t most = sum.constant;
  for (const auto& [term, times] : sum.terms) {
    const Expr& factor = *term.begin();
    if (times > 0 || term.size() > 1 || !factor.as<Variable>() ||
        !counters_.contains(Var::from(factor)))
      return false;
    most += times * counters_.at(Var::from(factor));
  }
  return most < 0 && !sum.terms.empty();
}

}  // namespace tw
