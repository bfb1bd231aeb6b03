#include "analysis/boxes.h"

#include <algorithm>
#include <span>

#include "analysis/linear.h"
#include "ir/traverse.h"
#include "support/integer.h"

namespace tw {

bool is_short(const Expr& e, int most_operations) {
  for_each_expr(e, [&](const Expr&) { --most_operations; });
  return most_operations >= 0;
}

bool is_zero(const Expr& e) {
  return is_int(e, 0) ||
         (e.as<FloatImm>() && encode_float(e.dtype(), e.as<FloatImm>()->value) == 0);
}

std::optional<Store> as_one_store(const Stmt& body) {
  Substitution names;
  std::vector<Stmt> stmts = statements(body);
  if (stmts.empty()) return std::nullopt;
  for (const Stmt& s : std::span(stmts).first(stmts.size() - 1)) {
    if (!s.as<Let>()) return std::nullopt;
    constexpr int kMostOperations = 4096;
    const Expr& value = names[s.as<Let>()->var] = substitute(s.as<Let>()->value, names);
    if (!is_short(value, kMostOperations)) return std::nullopt;
  }
  const Stmt last = substitute(stmts.back(), names);
  if (const auto* store = last.as<Store>()) return *store;
  const auto* branch = last.as<If>();
  const auto a = branch ? as_one_store(branch->then_body) : std::nullopt;
  const auto b = branch ? as_one_store(branch->else_body) : std::nullopt;
  if (!a || !b || a->buffer != b->buffer || !equal(a->indices, b->indices)) return std::nullopt;
  return Store{a->buffer, a->indices, select(branch->condition, a->value, b->value)};
}

std::optional<Region> box_of(const Parallel& loop, const Buffer& buffer,
                             const std::vector<Expr>& indices) {
  Region box{buffer, indices, {}, {}};
  for (size_t i = 0; i < loop.vars.size(); ++i) {
    const auto has_var = [&](const Expr& e) { return uses(e, loop.vars[i]); };
    const auto index = std::ranges::find_if(box.origin, has_var);
    if (index == box.origin.end() || !(*index = without_unit_term(*index, loop.vars[i])) ||
        std::ranges::any_of(box.origin, has_var))
      return std::nullopt;
    const int axis = static_cast<int>(index - box.origin.begin());
    if (i > 0 && axis <= box.axes.back()) return std::nullopt;
    box.axes.push_back(axis);
    box.shape.push_back(as_int(loop.extents[i]).value());
  }
  return box;
}

bool covers(const Parallel& loop, const Buffer& tile, const std::vector<Expr>& indices,
            const Facts& facts) {
  const std::vector<int64_t> shape = tile.static_shape();
  Expr number = i32(0);
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    if (!facts.range(indices[axis]).within(0, shape[axis] - 1)) return false;
    number = number * shape[axis] + cast(DType::I32, indices[axis]);
  }
  Linear rest = Linear::of(number);
  std::multimap<int64_t, int64_t> extents;
  for (size_t i = 0; i < loop.vars.size(); ++i) {
    if (!is_int(loop.extents[i], 1))
      extents.emplace(rest.coefficient(loop.vars[i]), as_int(loop.extents[i]).value());
    rest.terms.erase(loop.vars[i]);
  }
  int64_t reach = 1;
  for (const auto& [step, extent] : extents) {
    if (step != reach) return false;
    reach *= extent;
  }
  return reach == product(shape) && rest.terms.empty() && rest.offset == 0;
}

Expr beyond_bounds(const Expr& test, const Buffer& tensor, const std::vector<Expr>& indices) {
  const auto* op = test.as<Binary>();
  if (op && op->op == BinaryOp::And)
    return both(beyond_bounds(op->a, tensor, indices), beyond_bounds(op->b, tensor, indices));
  if (!op || (op->op != BinaryOp::Lt && op->op != BinaryOp::Le) || !is_index_type(op->a.type()))
    return test;
  // Whether the test leaves at least as much room as `0 <= sign * index + offset` does.
  const auto follows_from = [&](const Expr& index, int sign, const Expr& offset) {
    if (index.type() != op->a.type() || offset.type() != op->a.type()) return false;
    Linear lead = Linear::of(op->b - op->a);
    lead.add(index, -sign);
    lead.add(offset, -1);
    return !lead.overflowed && as_int(lead.expr()) >= (op->op == BinaryOp::Lt ? 1 : 0);
  };
  for (int axis = 0; axis < tensor.rank(); ++axis) {
    if (follows_from(indices[axis], -1, tensor->shape[axis] - 1) ||
        follows_from(indices[axis], 1, constant(op->a.type(), 0)))
      return boolean(true);
  }
  return test;
}

}  // namespace tw
