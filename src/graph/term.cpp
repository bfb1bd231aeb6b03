#include "graph/term.h"

#include <bit>
#include <mutex>
#include <unordered_set>

#include "graph/index.h"
#include "ir/operators.h"

namespace tilewright::graph {
namespace {

using tw::BinaryOp;

uint64_t mixed(uint64_t hash, uint64_t word) {
  hash = (hash ^ word) * 0x9E3779B97F4A7C15;
  return hash ^ hash >> 29;
}

/// Holds each term for as long as something else does.
class Interner {
 public:
  static std::shared_ptr<const Term::Data> intern(Term::Data data) {
    static auto& self = *new Interner;
    const std::lock_guard lock(self.mutex_);
    for (auto [it, end] = self.known_.equal_range(data.hash); it != end; ++it) {
      const auto other = it->second.lock();
      if (other && other->kind == data.kind && other->dtype == data.dtype &&
          other->number == data.number && other->operands == data.operands)
        return other;
    }
    if (self.known_.size() >= self.next_sweep_) {
      std::erase_if(self.known_, [](const auto& entry) { return entry.second.expired(); });
      self.next_sweep_ = 2 * self.known_.size() + 1024;
    }
    const auto made = std::make_shared<const Term::Data>(std::move(data));
    self.known_.emplace(made->hash, made);
    return made;
  }

 private:
  std::mutex mutex_;
  std::unordered_multimap<uint64_t, std::weak_ptr<const Term::Data>> known_;
  size_t next_sweep_ = 0;
};

Term from_constant(const tw::Expr& e) {
  if (const auto* x = e.as<tw::FloatImm>())
    return {Kind::Constant, e.dtype(), std::bit_cast<int64_t>(x->value)};
  return {Kind::Constant, e.dtype(), as_int(e).value()};
}

/// The index that an int64 stands for, if it is one of moderate size.
Term index_behind(const Term& x) {
  constexpr int64_t kLargest = 1 << 28;
  if (x.is(Kind::Position)) return x[0];
  const bool is_small = x.is(Kind::Constant) && x->dtype == tw::DType::I64 &&
                        x->number > -kLargest && x->number < kLargest;
  return is_small ? x : Term();
}

Term remade(const Term& old, Terms operands) {
  switch (old->kind) {
    case Kind::Sum: return sum_of(operands) + old->number;
    case Kind::Product: return product_of(operands) * old->number;
    case Kind::Quotient: return operands[0] / operands[1];
    case Kind::Clamp: return clamp(operands[0], operands[1]);
    case Kind::Position: return position(operands[0]);
    case Kind::IsNegative: return is_less(operands[0], 0);
    case Kind::Binary: return binary(static_cast<BinaryOp>(old->number), operands[0], operands[1]);
    case Kind::Select: return select(operands[0], operands[1], operands[2]);
    case Kind::Cast: return cast(old->dtype, operands[0]);
    default: return {old->kind, old->dtype, old->number, std::move(operands)};
  }
}

}  // namespace

Term::Term(Kind kind, tw::DType dtype, int64_t number, Terms operands) {
  Data data{kind, dtype, number, std::move(operands)};
  data.hash = mixed(mixed(static_cast<int>(kind) << 8 | static_cast<int>(dtype), 1), number);
  for (const Term& operand : data.operands) {
    data.hash = mixed(data.hash, operand->hash);
    data.axes |= operand->axes;
    data.folds = std::max(data.folds, operand->folds);
  }
  if (kind == Kind::Axis) data.axes = AxisSet{1} << number;
  if (kind == Kind::Fold) data.axes &= kKeptAxes, ++data.folds;
  data_ = Interner::intern(std::move(data));
}

std::strong_ordering Term::operator<=>(const Term& other) const {
  const auto key = [](const Term& t) { return std::pair(t ? t->hash : 0, t.data_.get()); };
  return key(*this) <=> key(other);
}

Term number(tw::DType dtype, int64_t value) { return from_constant(tw::constant(dtype, value)); }
Term real(tw::DType dtype, double value) { return from_constant(tw::float_constant(dtype, value)); }
Term identity(BinaryOp op, tw::DType dtype) { return from_constant(tw::identity_of(op, dtype)); }

Term position(const Term& index) {
  return index.is(Kind::Constant) ? index : Term(Kind::Position, tw::DType::I64, 0, {index});
}

Term unary(tw::UnaryOp op, const Term& x) {
  return {Kind::Unary, x->dtype, static_cast<int>(op), {x}};
}

Term binary(BinaryOp op, const Term& a, const Term& b) {
  if (a->dtype != b->dtype)
    throw std::invalid_argument(to_string(op) + " is given operands of two types");
  if (const Term i = index_behind(a), j = index_behind(b); i && j) {
    if (op == BinaryOp::Lt || op == BinaryOp::Le) return is_less(i, j + (op == BinaryOp::Le));
    if (op == BinaryOp::Add || op == BinaryOp::Sub)
      return position(op == BinaryOp::Add ? i + j : i - j);
  }
  if (a->dtype == tw::DType::Bool && (op == BinaryOp::And || op == BinaryOp::Or)) {
    if (a.is(Kind::Constant)) return (a->number != 0) == (op == BinaryOp::And) ? b : a;
    if (b.is(Kind::Constant)) return binary(op, b, a);
  }
  return {
      Kind::Binary, is_comparison(op) ? tw::DType::Bool : a->dtype, static_cast<int>(op), {a, b}};
}

Term ratio(const Term& a, const Term& b) {
  return a->dtype == tw::DType::F32 ? Term(Kind::Ratio, a->dtype, 0, {a, b})
                                    : binary(BinaryOp::Div, a, b);
}

Term select(const Term& condition, const Term& if_true, const Term& if_false) {
  if (condition.is(Kind::Constant)) return condition->number != 0 ? if_true : if_false;
  if (if_true == if_false) return if_true;
  return {Kind::Select, if_true->dtype, 0, {condition, if_true, if_false}};
}

Term cast(tw::DType to, const Term& x) {
  if (x->dtype == to) return x;
  if (x.is(Kind::Constant) && !is_float(x->dtype) && to != tw::DType::Bool)
    return number(to, x->number);
  if (x.is(Kind::Constant) && is_float(to)) return real(to, std::bit_cast<double>(x->number));
  return {Kind::Cast, to, 0, {x}};
}

Term fold(BinaryOp op, const Term& x) { return {Kind::Fold, x->dtype, static_cast<int>(op), {x}}; }

Term Rewriter::operator()(const Term& term) {
  if (!term) return term;
  if (const auto found = done_.find(term); found != done_.end()) return found->second;
  Terms operands;
  for (const Term& operand : term->operands) operands.push_back((*this)(operand));
  // What a simplification leaves is one of the operands, or made of them, and so has had its turn.
  Term result = operands == term->operands ? term : remade(term, std::move(operands));
  if (result->kind == term->kind) result = rule_(result);
  return done_[term] = result;
}

Terms terms_in(const Terms& roots, const std::function<bool(const Term&)>& enters) {
  Terms found;
  std::unordered_set<Term, Term::Hash> seen;
  const std::function<void(const Term&)> visit = [&](const Term& term) {
    if (!term || !seen.insert(term).second) return;
    if (!enters || enters(term)) {
      for (const Term& operand : term->operands) visit(operand);
    }
    found.push_back(term);
  };
  for (const Term& root : roots) visit(root);
  return found;
}

Terms terms_in(const Terms& roots, Kind kind) {
  Terms found = terms_in(roots);
  std::erase_if(found, [&](const Term& term) { return !term.is(kind); });
  return found;
}

}  // namespace tilewright::graph
