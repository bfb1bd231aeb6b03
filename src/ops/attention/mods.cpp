#include "ops/attention/mods.h"

#include <algorithm>
#include <cmath>

#include "analysis/corners.h"
#include "ir/operators.h"
#include "ir/traverse.h"
#include "ops/checks.h"

namespace tilewright::ops {
namespace {

using tw::BinaryOp;
using tw::Expr;

const tw::Unary* as_magnitude(const Expr& e) {
  if (const auto* op = e.as<tw::Cast>(); op && e.dtype() == tw::DType::I64)
    return op->value.dtype() == tw::DType::I32 ? as_magnitude(op->value) : nullptr;
  const auto* op = e.as<tw::Unary>();
  return op && op->op == tw::UnaryOp::Abs ? op : nullptr;
}

bool has_score(const Expr& e) { return uses(e, Mods::parameter(Mods::Score)); }

/// Whether fast math may change the last bits of this operation.
bool is_rough(const Expr& e) {
  if (!is_float(e.dtype())) return false;
  if (const auto* op = e.as<tw::Unary>()) return op->op > tw::UnaryOp::Round;
  const auto* op = e.as<tw::Binary>();
  return op && (op->op == BinaryOp::Div || takes_floats(op->op));
}

/// Whether it rounds or compares floats, so that their last bits can change it by much.
bool is_step(const Expr& e) {
  if (const auto* op = e.as<tw::Cast>()) return is_float(op->value.dtype()) && !is_float(e.dtype());
  if (const auto* op = e.as<tw::Unary>())
    return op->op >= tw::UnaryOp::Floor && op->op <= tw::UnaryOp::Round;
  const auto* op = e.as<tw::Binary>();
  return op && is_float(op->a.dtype()) && (op->op == BinaryOp::Fmod || !is_float(e.dtype()));
}

bool has_rough_step(const Expr& formula) {
  return formula && tw::any_expr(formula, [](const Expr& e) {
           return is_step(e) && !has_score(e) && tw::any_expr(e, is_rough);
         });
}

/// Spells comparisons of indices as linear ones, and makes divisions cheap.
Expr canonical(const Expr& e, bool is_exact) {
  if (const auto* op = e.as<tw::Select>(); op && e.dtype() == tw::DType::Bool)
    return either(both(op->condition, op->if_true), both(negation(op->condition), op->if_false));
  const auto* op = e.as<tw::Binary>();
  if (!op) return e;
  const BinaryOp kind = op->op;
  const Expr &a = op->a, &b = op->b;
  if (is_float(a.dtype())) {
    const auto* divisor =
        kind == BinaryOp::Div && (!is_exact || has_score(a)) ? b.as<tw::FloatImm>() : nullptr;
    const bool inverts = divisor && std::isnormal(static_cast<float>(1 / divisor->value));
    return inverts ? a * float_constant(a.type(), 1 / divisor->value) : e;
  }
  if (kind == BinaryOp::Eq && std::ranges::all_of(Mods::parameters(), [&](const tw::Var& x) {
        return a.dtype() != tw::DType::Bool && tw::slope_in(a - b, x).has_value();
      }))
    return both(le(a, b), le(b, a));
  if (kind != BinaryOp::Lt && kind != BinaryOp::Le) return e;
  if (const auto* magnitude = as_magnitude(a)) {
    const Expr x = cast(a.dtype(), magnitude->value);
    return both(binary(kind, x, b), binary(kind, 0 - x, b));
  }
  if (const auto* magnitude = as_magnitude(b)) {
    const Expr x = cast(b.dtype(), magnitude->value);
    return either(binary(kind, a, x), binary(kind, a, 0 - x));
  }
  return e;
}

Expr prepared(std::string_view name, const Expr& formula) {
  if (!formula) return formula;
  require_small(name, formula);
  const bool is_exact = has_rough_step(formula);
  return rewrite_exprs(formula, [&](const Expr& e) { return canonical(e, is_exact); });
}

}  // namespace

const std::array<tw::Var, 5>& Mods::parameters() {
  static const std::array all{tw::Var("score", tw::DType::F32), tw::Var("batch"), tw::Var("head"),
                              tw::Var("query"), tw::Var("key")};
  return all;
}

Mods::Mods(const Expr& score, const Expr& mask, std::vector<tw::Buffer> captured)
    : score_(prepared("score_mod", score ? cast(tw::DType::F32, score) : score)),
      mask_(prepared("mask_mod", mask)),
      captured_(std::move(captured)) {
  if (mask_ && mask_.dtype() != tw::DType::Bool)
    throw tw::ArgumentTypeError(tw::cat("'mask_mod' must give a bool, not ", mask_.dtype()));
  if (mask_ && has_score(mask_)) refuse("'mask_mod' may not use the score");
  if (score_.same_as(parameter(Score))) score_ = {};
  for (const Expr& formula : {score_, mask_}) text_ += formula ? to_string(formula) + '\n' : "\n";
  for (const tw::Buffer& tensor : captured_) text_ += tw::cat(tensor->dtype, tensor.rank(), ' ');
}

Mods Mods::parse(std::string_view score, std::string_view mask,
                 std::span<const tw::Tensor> captured) {
  const std::vector<tw::Buffer> buffers = captured_buffers(captured);
  const auto parsed = [&](std::string_view text) {
    return text.empty() ? Expr() : parse_formula(text, parameters(), buffers);
  };
  return {parsed(score), parsed(mask), buffers};
}

size_t Mods::number_of(const tw::Buffer& captured) const {
  return std::ranges::find(captured_, captured) - captured_.begin();
}

std::vector<Expr> Mods::loads_in(const Expr& formula) {
  std::vector<Expr> loads;
  if (!formula) return loads;
  tw::for_each_expr(formula, [&](const Expr& e) {
    const auto is_same = [&](const Expr& other) { return equal(e, other); };
    if (e.as<tw::Load>() && std::ranges::none_of(loads, is_same)) loads.push_back(e);
  });
  return loads;
}

bool Mods::needs_exact_math() const { return has_rough_step(score_) || has_rough_step(mask_); }

bool Mods::has_linear_mask() const {
  const auto is_tight = [&](Parameter sought, Parameter other) {
    return tw::hull_of(mask_, parameter(sought), {{parameter(other)}, {tw::i32(1)}, {}}).is_tight;
  };
  return !mask_ || (is_tight(Key, Query) && is_tight(Query, Key));
}

bool Mods::shares_boxes_in_batch() const {
  return std::ranges::any_of(boxes(Key), [](const Expr& e) {
    return uses(e, parameter(Query)) && !uses(e, parameter(Batch));
  });
}

std::vector<Expr> Mods::boxes(Parameter along) const {
  const auto is_fixed = [](const Expr& index) {
    return index.same_as(parameter(Batch)) || index.same_as(parameter(Head)) ||
           as_int(index) >= int64_t{0};
  };
  const auto ends_with = [&](const Expr& e, std::initializer_list<Parameter> last) {
    const std::vector<Expr>& indices = e.as<tw::Load>()->indices;
    const auto tail = std::ranges::find_if_not(indices, is_fixed);
    return std::equal(tail, indices.end(), last.begin(), last.end(),
                      [](const Expr& index, Parameter p) { return index.same_as(parameter(p)); });
  };
  std::vector<Expr> found;
  int room = 4;  // Bytes of shared memory for each score.
  for (const Expr& e : loads_in(score_)) {
    const bool is_square = ends_with(e, {Query, Key}) && bytes(e.dtype()) <= room;
    if (is_square) room -= bytes(e.dtype());
    if (is_square || ends_with(e, {along})) found.push_back(e);
  }
  for (const Expr& e : loads_in(mask_)) {
    const auto is_same = [&](const Expr& other) { return equal(e, other); };
    if (ends_with(e, {along}) && std::ranges::none_of(found, is_same)) found.push_back(e);
  }
  return found;
}

}  // namespace tilewright::ops
