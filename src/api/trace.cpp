#include "api/trace.h"

#include <algorithm>

#include <utility>
#include "ir/operators.h"
#include "ir/traverse.h"

namespace tilewright {
namespace {

/// Puts each of `reads` back where it is used, if that is once and nothing is written in between.
/// Passes look for stores of loads, which is what `b(i) = a(i)` should be.
tw::Stmt inline_reads(const tw::Stmt& body, const std::set<tw::Var>& reads) {
  std::map<const void*, int> uses;
  tw::for_each_expr(body, [&](const tw::Expr& e) { ++uses[e.id()]; });
  return tw::rewrite<tw::Block>(body, [&](tw::Block block, const tw::Stmt&) {
    std::vector<tw::Stmt*> fresh;
    for (tw::Stmt& s : block.stmts) {
      const bool reads_first = s.as<tw::Let>() || s.as<tw::Store>() || s.as<tw::Update>();
      std::erase_if(fresh, [&](tw::Stmt* read) {
        const auto [var, value] = *read->as<tw::Let>();
        if (!reads_first || !tw::uses(s, var)) return false;
        s = tw::substitute(s, {{var, value}});
        *read = {};
        return true;
      });
      const auto* let = s.as<tw::Let>();
      if (!let) fresh.clear();
      if (let && reads.contains(let->var) && uses[let->var.id()] == 1) fresh.push_back(&s);
    }
    return tw::block(block.stmts);
  });
}

}  // namespace

void Trace::run(const Body& body, const std::vector<tw::Expr>& indices) {
  if (body.arity_ != indices.size()) {
    throw tw::CompileError({}, "the body takes ", body.arity_,
                           body.arity_ == 1 ? " index" : " indices", ", but is given ",
                           indices.size());
  }
  std::vector<Value> values;
  for (const tw::Expr& index : indices) values.push_back(published(index));
  ++open_bodies_;
  calling_user([&] { body.run_(values); });
  --open_bodies_;
  require_alive();
}

void Trace::run_in_parallel(const Body& body, const std::vector<tw::Expr>& indices) {
  const bool was_in_parallel = std::exchange(is_in_parallel_, true);
  run_sometimes(body, indices);
  is_in_parallel_ = was_in_parallel;
}

/// A Value never changes, so it gets the element's value at this point. A reducer has none while a
/// loop combines into it.
tw::Expr Trace::read(const tw::View& element) {
  if (is_in_parallel_ && reducers_.contains(element.buffer))
    return tw::load(element.buffer, element.origin);
  const tw::Expr value =
      builder_.bind(element.buffer->name + "_value", tw::load(element.buffer, element.origin));
  return *reads_.insert(tw::Var::from(value)).first;
}

Function Trace::finish() {
  if (open_bodies_ > 0) throw tw::CompileError({}, "a builder cannot finish inside a body");
  tw::Function function = builder_.finish(parameters_);
  function.body = inline_reads(function.body, reads_);
  over_ = "has finished";
  for (const auto& [loc, message] : builder_.warnings()) warn(loc, message);
  return published(std::move(function));
}

void Trace::require_alive() const {
  if (over_ != nullptr) throw tw::CompileError({}, "this builder ", over_);
}

}  // namespace tilewright
