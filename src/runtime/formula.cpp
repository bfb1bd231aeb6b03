#include "runtime/formula.h"

#include "ir/operators.h"
#include "runtime/core_call.h"
#include "support/error.h"

namespace tw {
namespace {

tw_operator operator_of(const Expr& e, UnaryOp op) {
  switch (op) {
    case UnaryOp::Not: return TW_NOT;
    case UnaryOp::Neg: return TW_NEG;
    case UnaryOp::Abs: return TW_ABS;
    case UnaryOp::Popcount: return TW_POPCOUNT;
    default: throw InternalError("the host level cannot compute ", e);
  }
}

tw_operator operator_of(const Expr& e, BinaryOp op) {
  switch (op) {
    case BinaryOp::Add: return TW_ADD;
    case BinaryOp::Sub: return TW_SUB;
    case BinaryOp::Mul: return TW_MUL;
    case BinaryOp::Div: return TW_DIV;
    case BinaryOp::Mod: return TW_MOD;
    case BinaryOp::TruncDiv: return TW_TRUNC_DIV;
    case BinaryOp::TruncMod: return TW_TRUNC_MOD;
    case BinaryOp::Min: return TW_MIN;
    case BinaryOp::Max: return TW_MAX;
    case BinaryOp::And: return TW_AND;
    case BinaryOp::Or: return TW_OR;
    case BinaryOp::Xor: return TW_XOR;
    case BinaryOp::Shl: return TW_SHL;
    case BinaryOp::Shr: return TW_SHR;
    case BinaryOp::Eq: return TW_EQ;
    case BinaryOp::Ne: return TW_NE;
    case BinaryOp::Lt: return TW_LT;
    case BinaryOp::Le: return TW_LE;
    default: throw InternalError("the host level cannot compute ", e);
  }
}

/// Whether the operation could be undefined, or overflow an int32.
bool may_fail(const Expr& e) {
  const auto* op = e.as<Binary>();
  if (op && is_division(op->op)) return as_int(op->b).value_or(0) == 0;
  if (op && (op->op == BinaryOp::Shl || op->op == BinaryOp::Shr)) return true;
  return e.dtype() == DType::I32 && (op ? op->op <= BinaryOp::Mul : e.as<Cast>() || e.as<Unary>());
}

}  // namespace

int FrameLayout::add(const void* id, int words) {
  words_[id] = size_;
  size_ += words;
  return size_ - words;
}

int FrameLayout::find(const void* id, const std::string& name) const {
  const auto found = words_.find(id);
  ensure(found != words_.end(), "the host level has no value for ", name);
  return found->second;
}

tw_formula Pool::add_formula(const Expr& e, const FrameLayout& layout) {
  ensure(!is_float(e.dtype()), "the host level cannot compute the float ", e);
  const auto add = [&](const Expr& operand) { return add_formula(operand, layout); };
  const auto term = [&](tw_operator op, int64_t a, int64_t b = 0, int64_t c = 0) {
    const DType type = e.dtype();
    terms_.push_back({op, a, b, c, type == DType::Bool ? 1 : bits(type), is_signed(type),
                      may_fail(e) ? add_text(text(e)) : 0});
    return std::ssize(terms_) - 1;
  };
  if (const auto n = as_int(e)) return term(TW_CONSTANT, *n);
  if (e.as<Variable>()) return term(TW_READ, layout[Var::from(e)]);
  if (const auto* op = e.as<Address>()) return term(TW_READ, layout[op->buffer]);
  if (const auto* op = e.as<Cast>()) return term(TW_CAST, add(op->value));
  if (const auto* op = e.as<Bitcast>()) return term(TW_BITCAST, add(op->value));
  if (const auto* op = e.as<Unary>()) return term(operator_of(e, op->op), add(op->value));
  if (const auto* op = e.as<Binary>()) return term(operator_of(e, op->op), add(op->a), add(op->b));
  const auto* op = e.as<Select>();
  ensure(op != nullptr, "the host level cannot compute ", e);
  return term(TW_SELECT, add(op->condition), add(op->if_true), add(op->if_false));
}

tw_list Pool::add_formulas(const std::vector<Expr>& exprs, const FrameLayout& layout) {
  std::vector<tw_formula> formulas;
  for (const Expr& e : exprs) formulas.push_back(add_formula(e, layout));
  return add_list(formulas);
}

tw_list Pool::add_list(const std::vector<int64_t>& items) { return append(lists_, items); }

tw_text Pool::add_text(std::string text) {
  texts_.push_back(strings_.emplace_back(std::move(text)).c_str());
  return std::ssize(texts_) - 1;
}

int64_t Formula::operator()(Frame frame) const {
  const tw_pool pool = pool_->view();
  return call_core({}, tw_evaluate, &pool, index_, frame.data());
}

}  // namespace tw
