#include "lower/gpu/thread/pointers.h"

#include <algorithm>
#include <map>
#include <numeric>
#include <set>
#include <vector>

#include "analysis/contiguity.h"
#include "analysis/linear.h"
#include "analysis/uniformity.h"
#include "ir/traverse.h"
#include "lower/code.h"

namespace tw {
namespace {

template <class T>
using ByValue = std::map<Expr, T, StructuralLess>;

/// Finds the values that a loop does not change, and what each must be a multiple of for vectors:
/// pointers, strides, offsets and bounds.
class Demands {
 public:
  Demands(const Stmt& loop, const Facts& facts) : loop_(loop), facts_(facts) {
    for_each_stmt(loop, [&](const Stmt& s) {
      if (const auto* op = s.as<Let>()) inner_.insert(op->var.id());
      if (const auto* op = s.as<For>()) inner_.insert(op->var.id());
      if (const auto* op = s.as<Parallel>()) {
        for (const Var& var : op->vars) inner_.insert(var.id());
      }
    });
  }

  ByValue<int64_t> multiples;

  void add_axis(const Var& var, const Expr& extent) {
    int64_t widest = 1;
    for (const Access& access : accesses_in(loop_)) {
      const Expr start =
          access.buffer->is_all_memory ? without_unit_term(access.indices[0], var) : Expr();
      if (!start) continue;
      const int64_t width =
          std::gcd(vector_limit(access.buffer, facts_), as_int(extent).value_or(1));
      add_terms(start, width);
      widest = std::max(widest, width);
    }
    for_each_expr(loop_, [&](const Expr& e) {
      const auto* test = e.as<Binary>();
      if (test && test->op == BinaryOp::Lt && without_unit_term(test->a, var))
        add_terms(test->b, widest);
    });
  }

 private:
  void add_terms(const Expr& sum, int64_t width) {
    if (!is_index_type(sum.type())) return;
    for (const auto& [term, factor] : Linear::of(sum).terms) {
      if (factor != 1 || facts_.divides(width, term)) continue;
      const auto* product = term.as<Binary>();
      if (const auto* widened = term.as<Cast>(); widened && is_index_type(widened->value.type())) {
        add_terms(widened->value, width);
      } else if (product && product->op == BinaryOp::Mul) {
        add_terms(product->b, width);  // The stride.
      } else if (is_invariant(term)) {
        multiples[term] = std::max(multiples[term], width);
      }
    }
  }

  bool is_invariant(const Expr& value) const {
    return !any_expr(value, [&](const Expr& e) { return e.as<Load>() || inner_.contains(e.id()); });
  }

  Stmt loop_;
  const Facts& facts_;
  std::set<const void*> inner_;
};

class Replacer final : public Mutator {
 public:
  ByValue<Expr> replacements;

  using Mutator::mutate;
  Expr mutate(const Expr& e) override {
    const auto found = replacements.find(e);
    return found != replacements.end() ? found->second : mutate_children(e);
  }
};

Stmt in_two_versions(const Stmt& loop, const ByValue<int64_t>& multiples, Facts& facts) {
  Expr is_aligned = boolean(true);
  for (const auto& [value, width] : multiples) is_aligned = both(is_aligned, eq(value % width, 0));
  Code code(loop.loc(), facts);
  code.when(
      is_aligned,
      [&] {
        Replacer replacer;
        for (const auto& [value, width] : multiples)
          replacer.replacements[value] = code.let("aligned", value / width * width);
        const Stmt version = clone(replacer.mutate(loop));
        facts.learn(version);
        code.add(version);
      },
      [&] { code.add(loop); });
  return code.finish();
}

}  // namespace

Stmt align_pointers(const Stmt& body, const GpuEnv& env) {
  const auto is_memory = [](const Buffer& buffer) { return buffer->is_all_memory; };
  const auto is_fragment = [](const Buffer& buffer) { return buffer.in(Scope::Fragment); };
  if (std::ranges::none_of(effects_of(body).touched(), is_memory)) return body;
  const Uniformity uniformity(body, env.thread_names());
  return rewrite_in_roles(body, env, [&](const Stmt& s, const GpuEnv& here) {
    const auto* parallel = s.as<Async>() ? started<Parallel>(s) : s.as<Parallel>();
    const auto* serial = s.as<For>();
    const bool is_loop = parallel || (serial && serial->loop_kind == LoopKind::Vectorized);
    // Threads that work together must not part ways.
    if (!is_loop || contains<Instruction>(s) || (parallel && uniformity.observes_threads(s)))
      return s;
    // Within a Parallel, a fragment's indices must stay in terms of that loop's variables.
    if (serial && std::ranges::any_of(effects_of(s).touched(), is_fragment)) return s;
    Demands demands(s, here.facts);
    if (serial) demands.add_axis(serial->var, serial->extent);
    for (size_t axis = 0; parallel && axis < parallel->vars.size(); ++axis)
      demands.add_axis(parallel->vars[axis], parallel->extents[axis]);
    return demands.multiples.empty() ? s : in_two_versions(s, demands.multiples, here.facts);
  });
}

}  // namespace tw
