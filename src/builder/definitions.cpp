#include "builder/definitions.h"

#include <algorithm>

#include "ir/operators.h"
#include "ir/traverse.h"

namespace tw {
namespace {

/// A constant plus multiples of opaque terms.
struct Sum {
  const std::map<Var, Expr>& definitions;
  int64_t constant = 0;
  std::map<Expr, int64_t, StructuralLess> terms{};

  void add(const Expr& e, int64_t scale) {
    if (const auto n = as_int(e)) {
      constant += *n * scale;
    } else if (!add_parts(e, scale) && (terms[e] += scale) == 0) {
      terms.erase(e);
    }
  }

  bool add_parts(const Expr& e, int64_t scale) {
    // Narrow types wrap, so their sums are opaque.
    if (bytes(e.dtype()) < 4) return false;
    if (e.as<Variable>()) {
      const auto found = definitions.find(Var::from(e));
      if (found == definitions.end()) return false;
      add(found->second, scale);
      return true;
    }
    if (const auto* op = e.as<Cast>(); op && is_integer(op->value.dtype())) {
      if (bytes(op->value.dtype()) > bytes(e.dtype())) return false;
      add(op->value, scale);
      return true;
    }
    const auto* op = e.as<Binary>();
    if (!op) return false;
    if (op->op == BinaryOp::Add || op->op == BinaryOp::Sub) {
      add(op->a, scale);
      add(op->b, op->op == BinaryOp::Add ? scale : -scale);
      return true;
    }
    if (op->op != BinaryOp::Mul) return false;
    if (const auto n = as_int(op->a)) return add(op->b, scale * *n), true;
    if (const auto n = as_int(op->b)) return add(op->a, scale * *n), true;
    return false;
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

}  // namespace tw
