#include "runtime/formula.h"

#include "ir/operators.h"
#include "support/error.h"

namespace tw {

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

Formula::Formula(const Expr& e, const FrameLayout& layout) : expr_(e) {
  ensure(!is_float(e.dtype()), "the host level cannot compute the float ", e);
  if (const auto n = as_int(e)) {
    value_ = *n;
  } else if (e.as<Variable>()) {
    value_ = layout[Var::from(e)];
  } else if (const auto* op = e.as<Address>()) {
    value_ = layout[op->buffer];
  } else if (const auto* op = e.as<Binary>()) {
    operands_ = formulas({op->a, op->b}, layout);
  } else if (const auto* op = e.as<Select>()) {
    operands_ = formulas({op->condition, op->if_true, op->if_false}, layout);
  } else if (const auto* op = e.as<Unary>()) {
    operands_.emplace_back(op->value, layout);
  } else if (const auto* op = e.as<Cast>()) {
    operands_.emplace_back(op->value, layout);
  } else {
    ensure(e.as<Bitcast>() != nullptr, "the host level cannot compute ", e);
    operands_.emplace_back(e.as<Bitcast>()->value, layout);
  }
}

int64_t Formula::compute(Frame frame) const {
  const DType type = operands_[0].expr_.dtype();
  const int64_t a = operands_[0](frame);
  switch (expr_.kind()) {
    case ExprKind::Select: return operands_[a != 0 ? 1 : 2](frame);
    case ExprKind::Cast: return fitted(a);
    case ExprKind::Unary: {
      const UnaryOp op = expr_.as<Unary>()->op;
      if (op == UnaryOp::Not) return type == DType::Bool ? 1 - a : wrap(type, ~a);
      const bool negate = op == UnaryOp::Neg || (is_signed(type) && a < 0);
      return negate ? fitted(static_cast<int64_t>(0 - static_cast<uint64_t>(a))) : a;
    }
    case ExprKind::Binary: {
      const BinaryOp op = expr_.as<Binary>()->op;
      if (type == DType::Bool && op == (a != 0 ? BinaryOp::Or : BinaryOp::And)) return a;
      const bool widen = type == DType::I32 && op <= BinaryOp::Mul;
      if (const auto n = evaluate(op, widen ? DType::I64 : type, a, operands_[1](frame))) {
        return fitted(*n);
      }
      throw std::invalid_argument(cat("with these arguments, ", expr_, " is undefined: its right ",
                                      "side is ", operands_[1](frame)));
    }
    default: return wrap(expr_.dtype(), a);
  }
}

int64_t Formula::fitted(int64_t exact) const {
  if (expr_.dtype() == DType::I64) return exact;
  const int64_t wrapped = wrap(expr_.dtype(), exact);
  if (wrapped != exact && expr_.dtype() == DType::I32) {
    throw std::invalid_argument(cat("with these arguments, ", expr_, " is ", exact,
                                    ", which does not fit int32; declare its sizes as int64"));
  }
  return wrapped;
}

std::vector<Formula> formulas(const std::vector<Expr>& exprs, const FrameLayout& layout) {
  std::vector<Formula> result;
  result.reserve(exprs.size());
  for (const Expr& e : exprs) result.emplace_back(e, layout);
  return result;
}

}  // namespace tw
