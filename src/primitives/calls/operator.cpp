#include "primitives/calls/operator.h"

#include <algorithm>

namespace tw::primitives {
namespace {

constexpr std::array<std::pair<std::string_view, BinaryOp>, 7> kNamed{{{"sum", BinaryOp::Add},
                                                                       {"prod", BinaryOp::Mul},
                                                                       {"min", BinaryOp::Min},
                                                                       {"max", BinaryOp::Max},
                                                                       {"and", BinaryOp::And},
                                                                       {"or", BinaryOp::Or},
                                                                       {"xor", BinaryOp::Xor}}};

bool is_arithmetic(BinaryOp op) { return op == BinaryOp::Add || op == BinaryOp::Mul; }

/// As in NumPy, integers wrap and NaN spreads.
Expr apply(BinaryOp op, const Expr& a, const Expr& b) {
  const DType type = a.dtype();
  const bool picks = op == BinaryOp::Min || op == BinaryOp::Max;
  if (picks && type == DType::Bool) return op == BinaryOp::Min ? both(a, b) : either(a, b);
  if (picks && is_float(type))
    return select(either(op == BinaryOp::Min ? lt(a, b) : lt(b, a), is_nan(a)), a, b);
  if (!is_arithmetic(op) || !is_signed(type)) return binary(op, a, b);
  return cast(type, binary(op, cast(unsigned_like(type), a), cast(unsigned_like(type), b)));
}

Expr identity_for(BinaryOp op, DType type) {
  if (op == BinaryOp::Mul) return constant(type, 1);
  if (op == BinaryOp::And) return constant(type, -1);
  if (op != BinaryOp::Min && op != BinaryOp::Max) return constant(type, 0);
  return type == DType::Bool ? boolean(op == BinaryOp::Min) : identity_of(op, type);
}

}  // namespace

Operator::Operator(Job& job, const Operation& operation, const Types& items, size_t result,
                   bool is_single) {
  Types natural = items;
  if (!job.fixed(static_cast<bool>(operation.function))) {
    const auto* named = std::ranges::find_if(
        kNamed, [&](const auto& entry) { return entry.first == operation.name; });
    if (named == kNamed.end()) {
      job.refuse("'op' is '", operation.name, "', but must be a function or one of ",
                 join(kNamed, ", ", [](const auto& entry) { return entry.first; }));
    }
    op_ = job.fixed(named->second);
    const auto is_narrow = [&](DType type) {
      return !is_float(type) && tw::bytes(type) < (is_single ? 8 : 4);
    };
    if (is_arithmetic(op_)) std::ranges::replace_if(natural, is_narrow, DType::I64);
  }
  results_ = job.fixed(job.result_types(result, operation.types, natural));
  working_ = widened(results_);

  if (operation.function) {
    function_ = job.trace("'op'", operation.function, {working_, working_});
    if (const size_t parts = function_->result_types().size(); parts != items.size())
      job.refuse<ArgumentTypeError>("'op' returns ", parts, " values, but the items have ",
                                    items.size());
  }
  for (size_t part = 0; part < working_.size(); ++part) {
    const DType type = working_[part];
    if (function_ && is_float(function_->result_types()[part]) && !is_float(type))
      job.refuse<ArgumentTypeError>("'op' returns ", function_->result_types()[part],
                                    " for items of ", type, "; cast it, or give a 'dtype'");
    if (!function_ &&
        (is_arithmetic(op_) ? type == DType::Bool : op_ >= BinaryOp::And && is_float(type)))
      job.refuse<ArgumentTypeError>("'", operation.name, "' is not defined on ", results_[part]);
  }

  const size_t given = job.fixed(operation.initial.size());
  if (given != 0 && given != working_.size())
    job.refuse("'init' has ", given, " parts, but the items have ", working_.size());
  for (size_t part = 0; part < given; ++part)
    initial_.push_back(job.scalar("init", working_[part], operation.initial[part]));
}

Combiner Operator::combiner(Program& p) const {
  if (function_)
    return [&p, this](const Tuple& a, const Tuple& b) { return (*function_)(p, {a, b}); };
  return [op = op_](Tuple a, const Tuple& b) {
    for (size_t part = 0; part < a.size(); ++part) a[part] = apply(op, a[part], b[part]);
    return a;
  };
}

Tuple Operator::identity() const {
  Tuple item;
  for (const DType type : function_ ? Types() : working_) item.push_back(identity_for(op_, type));
  return item;
}

Tuple Operator::start() const {
  Tuple item;
  for (const Job::Scalar& part : initial_) item.push_back(part());
  return item.empty() ? identity() : item;
}

Fold Operator::fold(Program& p, const Items& items) const {
  return {items,
          working_,
          [this](const Expr&, const Tuple& item) { return cast(working_, item); },
          combiner(p),
          identity(),
          !function_};
}

Tuple Operator::after_initial(Program& p, const Tuple& total) const {
  return initial_.empty() ? total : p.combine(combiner(p), start(), total);
}

/// A function has no known identity, so its totals get a first part that says whether they exist.
Fold Operator::monoid(Program& p, const Items& items) const {
  const Fold plain = fold(p, items);
  if (!function_) return plain;
  const Types types = joined({DType::Bool}, working_);
  return {
      items, types,
      [plain](const Expr& i, const Tuple& item) {
        return joined({boolean(true)}, plain.term(i, item));
      },
      [&p, plain](const Tuple& a, const Tuple& b) {
        const Maybe total = p.combine(plain.op, Maybe{a[0], drop(a, 1)}, Maybe{b[0], drop(b, 1)});
        return joined({total.present}, total.value);
      },
      zeros(types)};
}

Tuple Operator::result_of(Program& p, const Tuple& total) const {
  if (!function_) return after_initial(p, total);
  if (initial_.empty()) return drop(total, 1);
  return p.combine(combiner(p), Maybe{boolean(true), start()}, Maybe{total[0], drop(total, 1)})
      .value;
}

}  // namespace tw::primitives
