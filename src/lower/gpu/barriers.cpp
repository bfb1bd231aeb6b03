#include "lower/gpu/barriers.h"

#include <algorithm>
#include <utility>

#include "analysis/effects.h"
#include "analysis/uniformity.h"
#include "ir/traverse.h"

namespace tw {
namespace {

/// The effects that other threads could see. Instructions at this level order themselves.
Effects public_effects(const Stmt& s) {
  Effects effects =
      effects_of(rewrite<Instruction>(s, [](const Instruction&, const Stmt&) { return Stmt(); }));
  const auto is_private = [](const Buffer& buffer) { return buffer->scope > Scope::Shared; };
  std::erase_if(effects.reads, is_private);
  std::erase_if(effects.writes, is_private);
  return effects;
}

class Inserter {
 public:
  Inserter(const Stmt& body, const Placement& placement, GpuContext& context)
      : placement_(placement),
        context_(context),
        uniformity_(body, {context.kernel.thread, context.warp, context.lane, context.leader}) {
    for_each<Gemm>(body, [&](const Gemm& gemm) {
      if (gemm.unit == GemmUnit::Wgmma) read_asynchronously_.insert({gemm.a.buffer, gemm.b.buffer});
    });
  }

  /// A body that may run again, with its end pending at its beginning. `carries` picks the buffers
  /// for which that matters.
  Stmt repeated(const Stmt& body, bool (*carries)(const Buffer&)) {
    Effects entry = pending_;
    if (jumps_out(body)) entry.add(public_effects(body));
    while (true) {
      pending_ = entry;
      Stmt result = run(body);
      const size_t known = entry.reads.size() + entry.writes.size();
      std::ranges::copy_if(pending_.reads, std::inserter(entry.reads, entry.reads.end()), carries);
      std::ranges::copy_if(pending_.writes, std::inserter(entry.writes, entry.writes.end()),
                           carries);
      if (entry.reads.size() + entry.writes.size() == known) {
        pending_ = entry;
        return result;
      }
    }
  }

  Stmt run(const Stmt& body) {
    Code code(body.loc(), context_.facts);
    for (const Stmt& s : statements(body)) step(code, s);
    return code.finish();
  }

 private:
  void step(Code& code, const Stmt& s) {
    const auto any = [](const Buffer&) { return true; };
    if (const auto* op = s.as<Instruction>()) {
      pending_.writes.insert(op->completes.begin(), op->completes.end());
      code.add(s);
    } else if (uniformity_.is_per_thread(s)) {  // It can hold no barrier.
      access(code, s.loc(), public_effects(s));
      code.add(s);
    } else if (const auto* loop = s.as<For>()) {
      access(code, s.loc(), public_effects({s.loc(), For{loop->var, loop->extent, {}}}));
      // Better once before a loop than in every turn of it.
      order_before(code, s.loc(), public_effects(s));
      code.add(
          Stmt(s.loc(), For{loop->var, loop->extent, repeated(loop->body, any), loop->loop_kind}));
    } else if (const auto* repeat = s.as<While>()) {
      code.add(Stmt(s.loc(), While{repeat->condition, repeated(repeat->body, any)}));
    } else if (const auto* branch = s.as<If>()) {
      access(code, s.loc(), public_effects({s.loc(), If{branch->condition, {}}}));
      if (!contains<Gemm>(s) && !contains<Parallel>(s))
        order_before(code, s.loc(), public_effects(s));
      const Effects before = pending_;
      const Stmt then_body = run(branch->then_body);
      const Effects after_then = std::exchange(pending_, before);
      code.add(Stmt(s.loc(), If{branch->condition, then_body, run(branch->else_body)}));
      pending_.add(after_then);
    } else if (const auto* copy = s.as<Copy>(); copy && copy->asynchronous) {
      // Its write becomes pending at the wait that completes it.
      order_before(code, s.loc(), public_effects(s));
      code.add(s);
    } else {
      access(code, s.loc(), public_effects(s));
      code.add(s);
    }
  }

  void access(Code& code, const SourceLoc& loc, const Effects& effects) {
    order_before(code, loc, effects);
    pending_.add(effects);
  }

  void order_before(Code& code, const SourceLoc& loc, const Effects& next) {
    if (!meet(pending_.writes, next.touched()) && !meet(pending_.reads, next.writes)) return;
    Code barrier(loc, context_.facts);
    if (std::ranges::any_of(pending_.writes,
                            [&](const Buffer& b) { return read_asynchronously_.contains(b); })) {
      barrier.run(Opcode::FenceProxyAsync);
    }
    context_.barrier(barrier);
    code.add(barrier.finish());
    pending_ = {};
  }

  bool meet(const std::set<Buffer>& these, const std::set<Buffer>& those) const {
    for (const Buffer& a : these) {
      for (const Buffer& b : those) {
        if (a.in(Scope::Shared) && b.in(Scope::Shared) ? placement_.overlap(a, b)
                                                       : context_.facts.may_alias(a, b))
          return true;
      }
    }
    return false;
  }

  const Placement& placement_;
  GpuContext& context_;
  Uniformity uniformity_;
  std::set<Buffer> read_asynchronously_;
  Effects pending_;  ///< What some thread may have done since the last barrier.
};

}  // namespace

Stmt insert_barriers(const Stmt& body, const Placement& placement, bool repeats,
                     GpuContext& context) {
  Inserter inserter(body, placement, context);
  // Tiles of the grid are independent of each other in global memory.
  return repeats ? inserter.repeated(body, [](const Buffer& b) { return b.in(Scope::Shared); })
                 : inserter.run(body);
}

}  // namespace tw
