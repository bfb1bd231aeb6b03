#include "lower/gpu/layout/infer_layouts.h"

#include <algorithm>

#include "analysis/simplify.h"
#include "lower/gpu/layout/choose_layouts.h"
#include "lower/gpu/layout/conversions.h"
#include "lower/gpu/layout/extend_loops.h"
#include "lower/gpu/layout/reductions.h"
#include "lower/gpu/layout/refetch.h"

namespace tw {
namespace {

/// A converted copy of up to so many slots may stay in registers throughout a serial loop.
constexpr int64_t kMostSlotsKept = 16;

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

/// Whether all that a loop does with a fragment is `f[i] = f[i] * x`, once.
bool only_scales(const Stmt& body, const Buffer& fragment) {
  const auto scales = [&](const Stmt& s) {
    const auto* store = s.as<Store>();
    const auto* product = store && store->buffer == fragment ? store->value.as<Binary>() : nullptr;
    return product && product->op == BinaryOp::Mul &&
           equal(product->a, load(fragment, store->indices));
  };
  return std::ranges::count(accesses_in(body), fragment, &Access::buffer) == 2 &&
         any_stmt(body, scales);
}

bool allocates(const Stmt& s, const Buffer& buffer) {
  return any_stmt(s, [&](const Stmt& part) {
    return part.as<Allocate>() && part.as<Allocate>()->buffer == buffer;
  });
}

/// What must stand around a statement, for the loops within it.
struct Frame {
  std::vector<StandIn> stand_ins;
  std::vector<Reduction> reductions;
};

class Reconciler {
 public:
  Reconciler(const Stmt& body, const GpuEnv& env, Report& report)
      : env_(env),
        report_(report),
        loops_(survey_loops(body, env)),
        layouts_(choose_layouts(body, loops_, env)),
        frames_(loops_.size()) {
    for (const auto& [fragment, layout] : layouts_.fragments)
      laid_out_[fragment] = with_layout(fragment, layout, layouts_.holders[fragment]);
    for (const LoopUses& loop : loops_) bodies_.push_back(loop.op->body);
    for (size_t i = 0; i < loops_.size(); ++i) {
      for (const Use& use : loops_[i].uses) serve(i, use);
    }
  }

  Stmt apply(const Stmt& body) {
    size_t next = 0;
    const auto reconcile = [&](const Stmt& s, const GpuEnv& here) {
      if (const auto* serial = s.as<For>()) return framed(s, outer_frames_[serial->var], here);
      if (const Gemm* gemm = s.as<Async>() ? started<Gemm>(s) : s.as<Gemm>())
        return with_operands(*gemm, s, here);
      const Parallel* given = s.as<Async>() ? started<Parallel>(s) : s.as<Parallel>();
      if (!given) return s;
      Parallel loop = *given;
      loop.layout = layouts_.loops[next];
      loop.body = bodies_[next];
      const Stmt laid_out(s.loc(), loop);
      return framed(s.as<Async>() ? Stmt(s.loc(), Async{laid_out}) : laid_out, frames_[next++],
                    here);
    };
    return replace_buffers(rewrite_in_roles(body, env_, reconcile), laid_out_);
  }

 private:
  Service service(size_t loop, const Use& use) const {
    return service_for(loops_[loop], layouts_.loops[loop], use, layouts_.fragments.at(use.fragment),
                       env_.facts);
  }

  void serve(size_t loop, const Use& use) {
    const Service how = service(loop, use);
    if (how.kind == Service::InPlace) return;
    if (how.kind == Service::Reduced) return reduce(loop, use);
    const Buffer& fragment = laid_out_.at(use.fragment);
    const Buffer copy = how.kind == Service::Converted
                            ? with_layout(fragment, *how.layout, loops_[loop].role)
                            : in_memory(fragment);
    bodies_[loop] = replace_buffers(bodies_[loop], {{use.fragment, copy}});
    const auto may_pass = [&](const Stmt& serial) {
      if (copy->fragment && copy.storage_size() > kMostSlotsKept) return false;
      const Effects others = effects_of(without(serial, [&](size_t i) { return i == loop; }));
      return use.written ? !others.touches(use.fragment) : !others.writes.contains(use.fragment);
    };
    outermost_frame(loop, use, may_pass)
        .stand_ins.push_back({fragment, copy, use.written, loops_[loop].loc});
  }

  void reduce(size_t loop, const Use& use) {
    const Reduction reduction(layouts_.loops[loop], use.source, laid_out_.at(use.fragment),
                              *use.reduction, loops_[loop].loc, env_.within(loops_[loop].role));
    bodies_[loop] = reduction.accumulate(bodies_[loop], use.fragment);
    std::set<size_t> scalers;
    const auto may_pass = [&](const Stmt& serial) {
      std::set<size_t> within;
      const auto commutes = [&](size_t i) {
        const auto other = std::ranges::find(loops_[i].uses, use.fragment, &Use::fragment);
        if (other == loops_[i].uses.end()) return false;
        if (other->reduction) {
          return i == loop || (reduction.crosses_threads() && other->reduction == use.reduction &&
                               service(i, *other).kind == Service::Reduced);
        }
        const bool scales = env_.options.fast_math && use.reduction == BinaryOp::Add &&
                            other->is_plain && only_scales(loops_[i].op->body, use.fragment) &&
                            service(i, *other).kind == Service::InPlace &&
                            reduction.has_parts_in(layouts_.fragments.at(use.fragment));
        if (scales) within.insert(i);
        return scales;
      };
      if (effects_of(without(serial, commutes)).touches(use.fragment)) return false;
      scalers = within;
      return true;
    };
    outermost_frame(loop, use, may_pass).reductions.push_back(reduction);
    for (const size_t i : scalers) bodies_[i] = reduction.scale_parts(bodies_[i], use.fragment);
  }

  /// A serial loop without those of its Parallel loops that `picks` names.
  template <class Picks>
  Stmt without(const Stmt& serial, Picks picks) const {
    return rewrite<Parallel>(serial, [&](const Parallel& op, const Stmt& s) {
      return picks(std::ranges::find(loops_, &op, &LoopUses::op) - loops_.begin()) ? Stmt() : s;
    });
  }

  template <class MayPass>
  Frame& outermost_frame(size_t loop, const Use& use, MayPass may_pass) {
    Frame* frame = &frames_[loop];
    for (const Stmt& serial : loops_[loop].around) {
      if (allocates(serial, use.fragment) || !may_pass(serial)) break;
      frame = &outer_frames_[serial.as<For>()->var];
    }
    return *frame;
  }

  Stmt framed(const Stmt& s, const Frame& frame, const GpuEnv& here) {
    Stmt result = frame.stand_ins.empty() ? s : with_stand_ins(s, frame.stand_ins, here, report_);
    std::vector<Stmt> before;
    std::vector<Stmt> after;
    for (const Reduction& reduction : frame.reductions)
      before.push_back(reduction.begin()), after.push_back(reduction.finish(report_));
    return before.empty() ? result : block({block(before), result, block(after)});
  }

  Stmt with_operands(Gemm gemm, const Stmt& s, const GpuEnv& here) {
    Frame frame;
    for (const auto& [operand, layout] : demands_of(gemm)) {
      const Buffer& fragment = laid_out_.at((gemm.*operand).buffer);
      if (fragment->fragment == layout) continue;
      (gemm.*operand).buffer = with_layout(fragment, layout, here.role);
      frame.stand_ins.push_back({fragment, (gemm.*operand).buffer, operand == &Gemm::c, s.loc()});
    }
    return frame.stand_ins.empty() ? s : framed({s.loc(), gemm}, frame, here);
  }

  const GpuEnv& env_;
  Report& report_;
  std::vector<LoopUses> loops_;
  Layouts layouts_;
  BufferMap laid_out_;
  std::vector<Stmt> bodies_;   ///< Of the loops, with stand-ins and partial results in them.
  std::vector<Frame> frames_;  ///< Of the loops.
  std::map<Var, Frame> outer_frames_;
};

}  // namespace

Stmt infer_layouts(const Stmt& body, const GpuEnv& env, Report& report) {
  const Stmt exposed = expose_indices(restore_single_axes(body, env.facts));
  const Stmt s = refetch_fragments(extend_loops(exposed, env), env);
  return simplify(Reconciler(s, env, report).apply(s), env.facts);
}

}  // namespace tw
