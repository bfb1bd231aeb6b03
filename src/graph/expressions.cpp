#include "graph/expressions.h"

#include <bit>

#include "builder/arithmetic.h"
#include "graph/index.h"

namespace tilewright::graph {

tw::Expr combined(tw::BinaryOp op, const tw::Expr& a, const tw::Expr& b) {
  using tw::BinaryOp;
  if (!is_float(a.dtype())) return tw::language::apply(op, a, b);
  if (op != BinaryOp::Min && op != BinaryOp::Max) return tw::binary(op, a, b);
  const tw::Expr chosen = tw::select(op == BinaryOp::Min ? lt(b, a) : lt(a, b), b, a);
  return tw::select(ne(b, b), b, chosen);
}

Expressions Expressions::with(Leaf leaf) const {
  Expressions inner = *this;
  inner.leaf_ = std::move(leaf);
  return inner;
}

tw::Expr Expressions::operator()(const Term& term) {
  if (const auto found = known_.find(term); found != known_.end()) return found->second;
  const tw::Expr e = write(term);
  const bool is_named = (term->kind >= Kind::Read && !tests_indices(term)) || term.is(Kind::Clamp);
  return known_[term] = is_named && b_ != nullptr && e.height() > 1 ? b_->bind("t", e) : e;
}

tw::Expr Expressions::stored(tw::DType dtype, const Term& value) {
  const bool is_copy = value.is(Kind::Cast) && value[0]->dtype == dtype &&
                       value->dtype == computed(dtype) && !known_.contains(value);
  return tw::cast(dtype, (*this)(is_copy ? value[0] : value));
}

tw::Expr Expressions::write(const Term& term) {
  const auto of = [&](size_t operand) { return (*this)(term[operand]); };
  const tw::DType dtype = term->dtype;
  switch (term->kind) {
    case Kind::Constant:
      return is_float(dtype) ? tw::float_constant(dtype, std::bit_cast<double>(term->number))
                             : tw::constant(dtype, term->number);
    case Kind::Sum:
    case Kind::Product: {
      tw::Expr total = tw::constant(index_, term->number);
      const auto op = term.is(Kind::Sum) ? tw::BinaryOp::Add : tw::BinaryOp::Mul;
      for (const Term& operand : term->operands) total = tw::binary(op, index(operand), total);
      return total;
    }
    case Kind::Quotient: return index(term[0]) / divisor(term[1]);
    case Kind::Clamp: {
      const tw::Expr last = tw::cast(tw::DType::I64, index(term[1]) - 1);
      return index(max(min(tw::cast(tw::DType::I64, of(0)), last), 0));
    }
    case Kind::Position: return tw::cast(dtype, of(0));
    case Kind::IsNegative: return lt(index(term[0]), 0);
    case Kind::Unary:
      return tw::cast(dtype, tw::language::apply(static_cast<tw::UnaryOp>(term->number), of(0)));
    case Kind::Binary: return tw::cast(dtype, write_binary(term));
    case Kind::Ratio: return rounded(tw::RoundedOp::Div, tw::Rounding::Roughly, {of(0), of(1)});
    case Kind::Select: {
      const tw::Expr condition = of(0), if_true = of(1);
      return tw::select(condition, if_true, of(2));
    }
    case Kind::Cast:
      return dtype == tw::DType::Bool ? tw::language::truth(of(0)) : tw::cast(dtype, of(0));
    default: return leaf_(term, *this);
  }
}

tw::Expr Expressions::write_binary(const Term& term) {
  const auto op = static_cast<tw::BinaryOp>(term->number);
  const tw::Expr a = (*this)(term[0]), b = (*this)(term[1]);
  // The language refuses a constant shift that would leave no bits.
  const bool is_shift = op == tw::BinaryOp::Shl || op == tw::BinaryOp::Shr;
  if (!is_shift ||
      static_cast<uint64_t>(as_int(b).value_or(0)) < static_cast<uint64_t>(bits(b.dtype())))
    return combined(op, a, b);
  const bool keeps_sign = op == tw::BinaryOp::Shr && is_signed(a.dtype());
  return keeps_sign ? tw::binary(op, a, bits(a.dtype()) - 1) : tw::constant(a.dtype(), 0);
}

}  // namespace tilewright::graph
