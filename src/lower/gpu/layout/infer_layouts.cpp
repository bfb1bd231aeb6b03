#include "lower/gpu/layout/infer_layouts.h"

#include <algorithm>
#include <numeric>

#include "analysis/contiguity.h"
#include "analysis/effects.h"
#include "analysis/linear.h"
#include "analysis/roles.h"
#include "analysis/simplify.h"
#include "analysis/uniformity.h"
#include "ir/traverse.h"
#include "lower/gpu/layout/conversions.h"
#include "lower/gpu/layout/deferred_reductions.h"
#include "lower/gpu/layout/loop_uses.h"
#include "lower/gpu/layout/plan_gemms.h"
#include "lower/gpu/layout/reductions.h"
#include "lower/gpu/normalize.h"
#include "support/integer.h"

namespace tw {
namespace {

/// A layout in which threads hold whole axes is chosen only if it needs at most this many slots.
constexpr int64_t kMostSlotsForWholeAxes = 64;
constexpr int64_t kLongestRun = 16;

/// A copy drops axes of length 1, but a loop needs one to follow a GEMM of one row or column.
Stmt restore_single_axes(const Stmt& body, Facts& facts) {
  std::set<Buffer> thin;
  for_each<Gemm>(body, [&](const Gemm& gemm) {
    if (gemm.m() == 1 || gemm.n() == 1) thin.insert(gemm.c.buffer);
  });
  if (thin.empty()) return body;
  return rewrite<Parallel>(body, [&](Parallel loop, const Stmt& s) {
    const auto is_thin = [&](const Buffer& buffer) { return thin.contains(buffer); };
    if (loop.layout || loop.vars.size() > 1 ||
        std::ranges::none_of(effects_of(s).touched(), is_thin))
      return s;
    loop.vars.insert(loop.vars.begin(), Var("i"));
    loop.extents.insert(loop.extents.begin(), i32(1));
    facts.define_index(loop.vars[0], i32(1));
    return Stmt(s.loc(), loop);
  });
}

FragmentLayout without_replicas(const FragmentLayout& layout) {
  std::vector<Digit> thread = layout.thread_digits();
  std::erase_if(thread, [](const Digit& digit) { return digit.replicates(); });
  return {layout.shape(), thread, layout.slot_digits()};
}

/// The layouts that a GEMM's instruction fixes.
std::vector<std::pair<Region Gemm::*, FragmentLayout>> demands_of(const Gemm& gemm) {
  std::vector result{std::pair(&Gemm::c, tiling_of(gemm).accumulator())};
  if (gemm.a.buffer.in(Scope::Fragment)) {
    result.emplace_back(
        &Gemm::a, tiling_of(gemm).operand_a(gemm.k(), gemm.a.buffer->dtype, gemm.transpose_a));
  }
  return result;
}

class Inference {
 public:
  Inference(const Stmt& body, const GpuEnv& env, Report& report) : env_(env), report_(report) {
    for (const auto& [role, effects] : effects_by_role(body, env.role)) {
      for (const Buffer& buffer : effects.touched()) holders_[buffer] = role;
    }
    bool has_wishes = false;
    for_each<Allocate>(body, [&](const Allocate& op) {
      if (!op.buffer->fragment || !holders_.contains(op.buffer)) return;
      offer(op.buffer, checked(*op.buffer->fragment, holders_[op.buffer].count));
      has_wishes = true;
    });
    for (const Buffer& fragment : fragments_indexed_serially(body)) {
      offer(fragment,
            FragmentLayout::replicated(fragment.static_shape(), holders_[fragment].count));
    }
    for_each<Gemm>(body, [&](const Gemm& gemm) {
      for (const auto& [operand, layout] : demands_of(gemm)) offer((gemm.*operand).buffer, layout);
    });

    const Uniformity uniformity(body, {env.kernel.thread});
    for_each_with_role(body, env.role, [&](const Stmt& s, ThreadRange role) {
      const auto* op = s.as<Parallel>();
      if (!op) return;
      LoopUses& loop = loops_.emplace(op, uses_of(*op, env.facts)).first->second;
      loop.role = role;
      loop.forbids_replicas |= !has_wishes && uniformity.observes_threads(s);
      if (op->layout) return settle(loop, checked(*op->layout, role.count));
      order_.push_back(op);
    });
    std::erase_if(order_, [&](const Parallel* op) { return settle_by_runs(loops_.at(op)); });
    std::ranges::stable_sort(order_, std::greater(),
                             [&](const Parallel* op) { return product(loops_.at(op).shape); });
    while (settle_next()) {
    }

    for_each<Allocate>(body, [&](const Allocate& op) {
      if (!op.buffer.in(Scope::Fragment)) return;
      offer(op.buffer, FragmentLayout::coalesced(op.buffer.static_shape(),
                                                 std::max(holders_[op.buffer].count, 1),
                                                 op.buffer.rank() - 1, 1));
    });
  }

  Stmt apply(const Stmt& body) {
    BufferMap laid_out;
    for (const auto& [fragment, layout] : layouts_)
      laid_out[fragment] = with_layout(fragment, layout, holders_[fragment]);
    defer_reductions(body, laid_out);
    const auto serve = [&](const Stmt& s, const GpuEnv& here) {
      if (s.as<For>()) return deferred_.around(s, report_);
      if (const auto* op = s.as<Parallel>())
        return reconcile(loops_.at(op), s.loc(), laid_out, here);
      const Gemm* gemm = s.as<Async>() ? started<Gemm>(s) : s.as<Gemm>();
      return gemm ? reconcile(*gemm, s, laid_out, here) : s;
    };
    return replace_buffers(rewrite_in_roles(body, env_, serve), laid_out);
  }

 private:
  void offer(const Buffer& fragment, const FragmentLayout& layout) {
    layouts_.try_emplace(fragment, layout);
  }

  FragmentLayout checked(const FragmentLayout& wish, int threads) const {
    if (wish.threads() <= threads) return wish;
    throw CompileError(env_.loc, "a layout is for ", wish.threads(), " threads, but only ", threads,
                       " work with it");
  }

  /// The layout that a loop would take from a fragment that has one: from one it writes, if it can.
  std::optional<FragmentLayout> inherited(const LoopUses& loop) const {
    for (const Use& use : loop.uses) {  // Writes come first.
      const auto known = layouts_.find(use.fragment);
      if (known == layouts_.end() || !use.regular || use.reduction || !loop.spans(use)) continue;
      std::vector<int> inverse(loop.shape.size(), -1);
      for (int axis = 0; axis < std::ssize(use.source); ++axis) {
        if (use.source[axis] >= 0) inverse[use.source[axis]] = axis;
      }
      const FragmentLayout layout = known->second.project(loop.shape, inverse);
      if (needed_by(layout, use).same_owners(known->second)) return layout;
    }
    return std::nullopt;
  }

  /// A loop whose iterations each walk a short run of a fragment goes first, since larger loops
  /// might cut the runs up.
  bool settle_by_runs(LoopUses& loop) {
    const auto walks_a_run = [&](const Use& use) {
      return use.regular && !use.reduction && loop.spans(use) && use.needs_whole_axis() &&
             use.source.back() < 0 && !layouts_.contains(use.fragment) &&
             use.fragment.storage_size() <= kLongestRun * product(loop.shape);
    };
    if (std::ranges::none_of(loop.uses, walks_a_run) || inherited(loop)) return false;
    choose(loop, FragmentLayout::coalesced(loop.shape, loop.role.count,
                                           static_cast<int>(loop.shape.size()) - 1, 1));
    return true;
  }

  /// Decides one more loop, if there is one: among the largest, one that has something to follow.
  bool settle_next() {
    if (order_.empty()) return false;
    auto next = order_.begin();
    std::optional<FragmentLayout> layout;
    for (auto op = order_.begin(); op != order_.end() && !layout; ++op) {
      // A loop of lower rank waits, since the larger loop may want its fragments replicated.
      if (rank_of(**op) < rank_of(*order_.front())) continue;
      if ((layout = inherited(loops_.at(*op)))) next = op;
    }
    if (!layout) next = best_seed();
    LoopUses& loop = loops_.at(*next);
    order_.erase(next);

    if (!layout) layout = layout_for_memory(*loop.op, env_.within(loop.role));
    choose(loop, *layout);
    return true;
  }

  void choose(LoopUses& loop, const FragmentLayout& layout) {
    settle(loop, loop.forbids_replicas ? without_replicas(layout) : layout);
  }

  void settle(LoopUses& loop, const FragmentLayout& layout) {
    loop.layout = layout;
    for (const Use& use : loop.uses) {
      if (!use.regular) continue;
      const FragmentLayout needed = needed_by(*loop.layout, use);
      if (!use.needs_whole_axis() || needed.slots() <= kMostSlotsForWholeAxes)
        offer(use.fragment, needed);
    }
  }

  /// Of the largest loops, one that uses a tensor knows best what layout is good.
  std::vector<const Parallel*>::iterator best_seed() {
    const auto found = std::ranges::find_if(order_, [&](const Parallel* op) {
      const std::set<Buffer> touched = effects_of(op->body).touched();
      return loops_.at(op).shape == loops_.at(order_.front()).shape &&
             std::ranges::any_of(touched, [](const Buffer& b) { return b.in(Scope::Global); });
    });
    return found == order_.end() ? order_.begin() : found;
  }

  static int64_t rank_of(const Parallel& op) {
    return std::ranges::count_if(op.extents, [](const Expr& extent) { return !is_int(extent, 1); });
  }

  /// If a thread cannot keep its partial results, the updates become atomic ones.
  static bool has_too_many_parts(const LoopUses& loop, const Use& use) {
    return use.needs_whole_axis() && bytes(use.fragment->dtype) > 1 &&
           needed_by(*loop.layout, use).slots() > kMostSlotsForWholeAxes;
  }

  void defer_reductions(const Stmt& body, const BufferMap& laid_out) {
    if (contains<WarpRole>(body)) return;
    for_each<For>(body, [&](const For& serial) {
      for (const Stmt& s : statements(serial.body)) {
        if (!s.as<Parallel>()) continue;
        const LoopUses& loop = loops_.at(s.as<Parallel>());
        for (const Use& use : loop.uses) {
          if (!use.reduction || !loop.is_settled()) continue;
          const Reduction reduction(*loop.layout, use.source, laid_out.at(use.fragment),
                                    *use.reduction, s.loc(), env_);
          deferred_.offer(serial, s, use, reduction, loops_, env_.options.fast_math);
        }
      }
    });
  }

  Stmt reconcile(const LoopUses& loop, const SourceLoc& loc, const BufferMap& laid_out,
                 const GpuEnv& env) {
    Parallel op = *loop.op;
    op.layout = loop.layout;
    std::vector<StandIn> stand_ins;
    std::vector<Stmt> before;
    std::vector<Stmt> after;
    for (Use use : loop.uses) {
      const Buffer& fragment = laid_out.at(use.fragment);
      if (const Stmt body = deferred_.redirect(loop.op, op.body, use.fragment)) {
        op.body = body;
        if (use.reduction) continue;
      } else if (use.reduction && has_too_many_parts(loop, use)) {
        use.regular = false;
      } else if (use.reduction) {
        const Reduction reduction(*op.layout, use.source, fragment, *use.reduction, loc, env);
        op.body = reduction.accumulate(op.body, use.fragment);
        before.push_back(reduction.begin());
        after.push_back(reduction.finish(report_));
        continue;
      }
      if (use.regular && needed_by(*op.layout, use).same_owners(*fragment->fragment)) continue;
      const Buffer copy = use.regular && !use.needs_whole_axis()
                              ? with_layout(fragment, needed_by(*op.layout, use), env.role)
                              : in_memory(fragment);
      if (copy.in(Scope::Shared) && use.written && op.layout->is_replicated()) {
        // All replicas would read what the first of them writes: start again without them.
        LoopUses single = loop;
        single.layout = without_replicas(*op.layout);
        return reconcile(single, loc, laid_out, env);
      }
      op.body = replace_buffers(op.body, {{use.fragment, copy}});
      stand_ins.push_back({fragment, copy, use.written});
    }
    return block({block(before), with_stand_ins({loc, op}, stand_ins, env, report_), block(after)});
  }

  Stmt reconcile(Gemm gemm, const Stmt& s, const BufferMap& laid_out, const GpuEnv& env) {
    std::vector<StandIn> stand_ins;
    for (const auto& [operand, layout] : demands_of(gemm)) {
      const Buffer& fragment = laid_out.at((gemm.*operand).buffer);
      if (fragment->fragment == layout) continue;
      (gemm.*operand).buffer = with_layout(fragment, layout, env.role);
      stand_ins.push_back({fragment, (gemm.*operand).buffer, operand == &Gemm::c});
    }
    return stand_ins.empty() ? s : with_stand_ins({s.loc(), gemm}, stand_ins, env, report_);
  }

  const GpuEnv& env_;
  Report& report_;
  std::map<Buffer, ThreadRange> holders_;
  std::map<Buffer, FragmentLayout> layouts_;
  std::map<const Parallel*, LoopUses> loops_;
  DeferredReductions deferred_;
  std::vector<const Parallel*> order_;  ///< The loops still undecided, largest first.
};

}  // namespace

FragmentLayout layout_for_memory(const Parallel& loop, const GpuEnv& env) {
  std::vector<Access> accesses = accesses_in(loop.body);
  std::erase_if(accesses,
                [](const Access& access) { return access.buffer->scope > Scope::Shared; });
  std::ranges::stable_sort(accesses, {}, [](const Access& access) { return access.buffer->scope; });

  int axis = -1;
  int64_t run = accesses.empty() ? 4 : kVectorBytes;
  for (const Access& access : accesses) {
    for (int a = 0; a < std::ssize(loop.vars); ++a) {
      if ((axis >= 0 && a != axis) || !without_unit_term(access.indices.back(), loop.vars[a]))
        continue;
      axis = a;
      run = std::min(run, vector_limit(access.buffer, env.facts));
    }
  }
  if (axis < 0 && !accesses.empty()) run = 1;
  if (axis < 0) axis = static_cast<int>(loop.vars.size()) - 1;
  return FragmentLayout::coalesced(shape_of(loop), env.threads(), axis, run);
}

Stmt infer_layouts(const Stmt& body, const GpuEnv& env, Report& report) {
  const Stmt s = restore_single_axes(body, env.facts);
  return simplify(Inference(s, env, report).apply(s), env.facts);
}

}  // namespace tw
