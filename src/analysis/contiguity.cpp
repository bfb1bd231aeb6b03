#include "analysis/contiguity.h"

#include <numeric>

#include "analysis/linear.h"
#include "ir/operators.h"
#include "ir/traverse.h"

namespace tw {

int64_t vector_limit(const Buffer& buffer, const Facts& facts) {
  int64_t limit = kVectorBytes / bytes(buffer->dtype);
  if (buffer.in(Scope::Global)) {
    if (!facts.is_aligned(buffer) || !facts.is_one(buffer->strides.back())) return 1;
    for (int axis = 0; axis + 1 < buffer.rank(); ++axis) {
      if (facts.is_one(buffer->shape[axis])) continue;
      limit = std::gcd(limit, facts.multiple_of(buffer->strides[axis]));
    }
    return limit;
  }
  if (buffer->panels)
    return buffer->panels->transposed ? 1 : std::gcd(limit, buffer->panels->width);
  const int64_t pitch = buffer.static_shape().back();
  return buffer.storage_size() == pitch ? limit : std::gcd(limit, pitch);
}

int64_t vector_width(const Buffer& buffer, const std::vector<Expr>& indices, const Var& lane,
                     int64_t lanes, const Facts& facts) {
  for (size_t axis = 0; axis + 1 < indices.size(); ++axis) {
    if (uses(indices[axis], lane)) return 1;
  }
  const Expr start = without_unit_term(indices.back(), lane);
  if (!start) return 1;
  return std::gcd(std::gcd(lanes, vector_limit(buffer, facts)), facts.multiple_of(start));
}

Expr same_in_all_lanes(const Expr& condition, const Var& lane, int64_t lanes, const Facts& facts) {
  if (!uses(condition, lane)) return condition;
  if (const auto* op = condition.as<Unary>(); op && op->op == UnaryOp::Not) {
    const Expr opposite = same_in_all_lanes(op->value, lane, lanes, facts);
    return opposite ? negation(opposite) : Expr();
  }
  const auto* op = condition.as<Binary>();
  if (!op) return {};
  if (op->op == BinaryOp::And || op->op == BinaryOp::Or) {
    const Expr a = same_in_all_lanes(op->a, lane, lanes, facts);
    const Expr b = same_in_all_lanes(op->b, lane, lanes, facts);
    return a && b ? binary(op->op, a, b) : Expr();
  }
  if ((op->op != BinaryOp::Lt && op->op != BinaryOp::Le) || !is_index_type(op->a.type())) return {};
  // The sign of `x + lane` changes between vectors only, if x is a whole number of them.
  const Expr excess = op->a - op->b - (op->op == BinaryOp::Le ? 1 : 0);
  Expr start = without_unit_term(excess, lane);
  if (!start) start = without_unit_term(-1 - excess, lane);
  return start && facts.divides(lanes, start) ? substitute(condition, {{lane, i32(0)}}) : Expr();
}

}  // namespace tw
