#include "lower/gpu/layout/swap_operands.h"

#include <algorithm>

#include "analysis/effects.h"
#include "ir/traverse.h"
#include "lower/gpu/layout/plan_gemms.h"

namespace tw {
namespace {

bool is_whole_matrix(const Region& region) {
  return region.buffer.in(Scope::Fragment) && region.buffer.rank() == 2 && region.is_whole() &&
         !region.buffer->fragment;
}

/// Whether a fragment can take any layout, as no loop uses it beside another.
bool stands_alone(const Buffer& fragment, const Stmt& body) {
  return !any_stmt(body, [&](const Stmt& s) {
    if (!s.as<Parallel>()) return false;
    const std::set<Buffer> touched = effects_of(s).touched();
    return touched.contains(fragment) && std::ranges::count_if(touched, [](const Buffer& b) {
                                           return b.in(Scope::Fragment);
                                         }) > 1;
  });
}

bool gains(const Gemm& gemm, const Stmt& body, const GpuEnv& env) {
  const DType dtype = gemm.a.buffer->dtype;
  const auto usable = std::ranges::find_if(
      env.target.atoms, [&](const MmaAtom* atom) { return !obstacle_to_issuing(*atom, env); });
  if (usable == env.target.atoms.end()) return false;
  const MmaAtom& atom = **usable;
  if (gemm.is_sparse() || dtype == DType::F64 || !is_whole_matrix(gemm.c) ||
      !gemm.a.buffer.in(Scope::Shared) || gemm.b.buffer->dtype != dtype ||
      tensor_core_sum(dtype) != gemm.c.buffer->dtype ||
      (dtype == DType::F32 && env.options.exact_float32) || gemm.m() % atom.columns != 0 ||
      gemm.m() > 256 || gemm.n() % (int64_t{atom.rows} * env.whole_warps()) != 0)
    return false;
  if (!gemm.b.buffer.in(Scope::Shared))
    return is_whole_matrix(gemm.b) && stands_alone(gemm.b.buffer, body);
  return gemm.m() % (int64_t{atom.rows} * atom.warps) != 0;
}

class Swapper final : public Mutator {
 public:
  explicit Swapper(const Stmt& body) {
    for_each<Gemm>(body, [&](const Gemm& gemm) {
      BufferInfo info = *gemm.c.buffer;
      std::ranges::reverse(info.shape);
      transposes_.try_emplace(gemm.c.buffer, info);
    });
  }

  Buffer mutate(const Buffer& buffer) override {
    return transposes_.contains(buffer) ? transposes_.at(buffer) : buffer;
  }

  Expr mutate(const Expr& e) override {
    const auto* op = e.as<Load>();
    if (!op || !transposes_.contains(op->buffer)) return mutate_children(e);
    return load(mutate(op->buffer), swapped(op->indices));
  }

  Stmt mutate(const Stmt& s) override {
    if (const auto* op = s.as<Store>(); op && transposes_.contains(op->buffer))
      return {s.loc(), Store{mutate(op->buffer), swapped(op->indices), mutate(op->value)}};
    const auto* op = s.as<Gemm>();
    if (!op) return mutate_children(s);
    return {s.loc(), Gemm{op->b, op->a, Region::whole(mutate(op->c.buffer)), !op->transpose_b,
                          !op->transpose_a, mutate(op->clear), WarpPolicy::FullRow}};
  }

 private:
  std::vector<Expr> swapped(const std::vector<Expr>& indices) {
    return {mutate(indices[1]), mutate(indices[0])};
  }

  BufferMap transposes_;
};

}  // namespace

Stmt swap_operands(const Stmt& body, const GpuEnv& env) {
  // A reduction along a row would have to cross the warps.
  const auto objects = [&](const Stmt& s) {
    if (const auto* op = s.as<Update>()) return op->buffer.in(Scope::Fragment);
    if (const auto* op = s.as<Gemm>()) {
      const auto makes_b = [&](const Stmt& other) {
        return other.as<Gemm>() && other.as<Gemm>()->c.buffer == op->b.buffer;
      };
      return !gains(*op, body, env) || any_stmt(body, makes_b);
    }
    return started<Gemm>(s) || s.as<WarpRole>() || s.as<Call>() ||
           (s.as<Parallel>() && s.as<Parallel>()->layout);
  };
  if (!contains<Gemm>(body) || any_stmt(body, objects)) return body;
  return Swapper(body).mutate(body);
}

}  // namespace tw
