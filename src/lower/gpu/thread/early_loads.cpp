#include "lower/gpu/thread/early_loads.h"

#include <algorithm>
#include <utility>

#include "analysis/effects.h"
#include "analysis/simplify.h"
#include "ir/traverse.h"
#include "lower/code.h"

namespace tw {
namespace {

constexpr int64_t kMostEarlyBytes = 128;

bool is_unrolled(const Stmt& s) {
  const auto* loop = s.as<For>();
  return loop && loop->loop_kind == LoopKind::Unrolled && as_int(loop->extent);
}

bool orders_nothing(const Stmt& nest) {
  return !any_stmt(nest, [](const Stmt& s) {
    return !(is_unrolled(s) || s.as<Block>() || s.as<Let>() || s.as<Allocate>() || s.as<Store>() ||
             s.as<If>() || (s.as<Print>() && s.as<Print>()->goes_on));
  });
}

/// A load from a tensor, with the tests of its bounds.
bool is_fetch(const Expr& e) {
  if (const auto* op = e.as<Select>()) return is_fetch(op->if_true) && !reads_memory(op->if_false);
  return e.as<Load>() && e.as<Load>()->buffer.in(Scope::Global);
}

/// Cuts a nest of unrolled loops in two: one that fetches, and one that does the rest.
class Fission final : public Mutator {
 public:
  Fission(const Stmt& nest, const Facts& facts)
      : changing_(nest, [&facts, changed = changed_by(nest)](const Expr& e) {
          if (const auto* op = e.as<Load>())
            return changed.contains(op->buffer) || facts.may_alias(changed, op->buffer);
          return e.as<Address>() != nullptr;
        }) {
    const Stmt rest = mutate(nest);
    result_ = block({block(arrays_), clone(block(early_)), rest});
  }

  int64_t fetched_bytes() const { return bytes_; }
  const Stmt& result() const { return result_; }

  Expr mutate(const Expr& e) override {
    if (is_guarded_ && is_fetch(e) && !changing_.reaches(e)) return fetch(e);
    const bool is_lazy = e.as<Select>() || (e.as<Binary>() && e.dtype() == DType::Bool);
    return is_lazy ? e : mutate_children(e);
  }

  Stmt mutate(const Stmt& s) override {
    loc_ = s.loc();
    if (const auto* op = s.as<For>()) return split(*op, s.loc());
    if (const auto* op = s.as<If>())
      return changing_.reaches(op->condition) ? s : split(*op, s.loc());
    Stmt result = mutate_children(s);
    if (result.as<Let>() && !changing_.reaches(s.as<Let>()->value)) early_.push_back(result);
    return result;
  }

 private:
  static std::set<Buffer> changed_by(const Stmt& nest) {
    std::set<Buffer> changed = effects_of(nest).writes;
    for_each<Allocate>(nest, [&](const Allocate& op) { changed.insert(op.buffer); });
    return changed;
  }

  /// Leaves the late part in `body`, and gives the early one.
  Stmt early_part(Stmt& body) {
    std::vector<Stmt> outer = std::exchange(early_, {});
    if (body) body = mutate(body);
    const Stmt part = block(std::exchange(early_, std::move(outer)));
    return part && contains<Store>(part) ? part : Stmt();
  }

  Stmt split(For loop, const SourceLoc& loc) {
    const int64_t extent = *as_int(loop.extent);
    const Expr outer = std::exchange(turn_, turn_ * extent + cast(DType::I32, loop.var));
    turns_ *= extent;
    For early = loop;
    early.body = early_part(loop.body);
    turns_ /= extent;
    turn_ = outer;
    if (early.body) early_.emplace_back(loc, early);
    return {loc, loop};
  }

  Stmt split(If branch, const SourceLoc& loc) {
    const bool outer = std::exchange(is_guarded_, true);
    const If early{branch.condition, early_part(branch.then_body), early_part(branch.else_body)};
    is_guarded_ = outer;
    if (early.then_body || early.else_body) early_.emplace_back(loc, early);
    return {loc, branch};
  }

  Expr fetch(const Expr& e) {
    const int lanes = e.type().lanes;
    const Buffer array({.name = "early",
                        .dtype = e.dtype(),
                        .scope = Scope::Local,
                        .shape = {i32(turns_ * lanes)}});
    arrays_.emplace_back(loc_, Allocate{array});
    early_.emplace_back(loc_, Store{array, {turn_ * lanes}, e});
    bytes_ += turns_ * std::max(lanes * bytes(e.dtype()), 4);
    return load(array, {turn_ * lanes}, lanes);
  }

  Taint changing_;
  std::vector<Stmt> arrays_, early_;
  Stmt result_;
  SourceLoc loc_;
  Expr turn_ = i32(0);  ///< Counts through all the loops around.
  int64_t turns_ = 1, bytes_ = 0;
  bool is_guarded_ = false;
};

class EarlyLoader final : public Mutator {
 public:
  explicit EarlyLoader(Facts& facts) : facts_(facts) {}

  Expr mutate(const Expr& e) override { return e; }
  Stmt mutate(const Stmt& s) override {
    if (!is_unrolled(s) || *as_int(s.as<For>()->extent) < 2 || !orders_nothing(s))
      return mutate_children(s);
    const Fission fission(s, facts_);
    if (fission.fetched_bytes() == 0) return s;
    if (fission.fetched_bytes() > kMostEarlyBytes) return mutate_children(in_batches(s));
    facts_.learn(fission.result());
    return simplify(fission.result(), facts_);
  }

 private:
  Stmt in_batches(const Stmt& s) const {
    const For& loop = *s.as<For>();
    const int64_t extent = *as_int(loop.extent);
    int64_t batches = 2;
    while (extent % batches != 0) ++batches;
    if (batches == extent) return s;
    Code code(s.loc(), facts_);
    code.unrolled("batch", batches, [&](const Var& batch) {
      code.unrolled(loop.var.name(), extent / batches, [&](const Var& i) {
        const Expr index = cast(loop.var.dtype(), batch * (extent / batches) + i);
        code.add(substitute(loop.body, {{loop.var, index}}));
      });
    });
    return code.finish();
  }

  Facts& facts_;
};

}  // namespace

Stmt load_early(const Stmt& body, Facts& facts) { return EarlyLoader(facts).mutate(body); }

}  // namespace tw
