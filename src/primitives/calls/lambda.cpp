#include "primitives/calls/lambda.h"

#include <bit>

#include "ir/traverse.h"

namespace tw::primitives {
namespace {

/// Writes a graph down with each node once, however often it is used.
struct Scribe final : Visitor {
  std::string_view role;
  std::map<const void*, size_t> numbers;
  std::map<const void*, int> uses;
  std::string text;

  using Visitor::visit;
  void visit(const Expr& e) override {
    ++uses[e.id()];
    const auto [entry, is_new] = numbers.try_emplace(e.id(), numbers.size());
    if (!is_new) {
      text += cat('#', entry->second, ' ');
      return;
    }
    if (e.as<Variable>() || e.as<Load>())
      throw std::invalid_argument(cat(role, " uses ", e, ", which is none of its arguments"));
    text += cat(static_cast<int>(e.kind()), ':', static_cast<int>(e.dtype()), ':', detail(e), ' ');
    visit_children(e);
  }

  static int64_t detail(const Expr& e) {
    if (const auto* op = e.as<Unary>()) return static_cast<int64_t>(op->op);
    if (const auto* op = e.as<Binary>()) return static_cast<int64_t>(op->op);
    if (const auto* x = e.as<FloatImm>()) return std::bit_cast<int64_t>(x->value);
    return as_int(e).value_or(0);
  }
};

}  // namespace

Lambda::Lambda(std::string_view role, const Callback& function,
               const std::vector<Types>& parameters) {
  Scribe scribe;
  scribe.role = role;
  for (const Types& types : parameters) {
    Tuple& parameter = parameters_.emplace_back();
    for (const DType type : types) {
      parameter.push_back(Var("x", type));
      scribe.numbers.try_emplace(parameter.back().id(), scribe.numbers.size());
    }
  }
  results_ = function(parameters_);
  if (results_.empty()) throw std::invalid_argument(cat(role, " returns no value"));
  for (const Expr& result : results_) scribe.visit(result);
  uses_ = std::move(scribe.uses);
  text_ = std::move(scribe.text);
}

Tuple Lambda::operator()(Script& s, const std::vector<Tuple>& arguments) const {
  struct Applier final : Mutator {
    Script* s = nullptr;
    const std::map<const void*, int>* uses = nullptr;
    std::map<const void*, Expr> values;

    using Mutator::mutate;
    Expr mutate(const Expr& e) override {
      if (const auto found = values.find(e.id()); found != values.end()) return found->second;
      const Expr value = mutate_children(e);
      return values[e.id()] = uses->at(e.id()) > 1 ? s->let("common", value) : value;
    }
  } applier;
  applier.s = &s;
  applier.uses = &uses_;
  for (size_t i = 0; i < parameters_.size(); ++i) {
    const Tuple given = s.let("x", cast(types_of(parameters_[i]), arguments[i]));
    for (size_t part = 0; part < given.size(); ++part)
      applier.values[parameters_[i][part].id()] = given[part];
  }
  Tuple results;
  for (const Expr& result : results_) results.push_back(applier.mutate(result));
  return results;
}

}  // namespace tw::primitives
