#include "lower/gpu/thread/pipes.h"

#include "ir/traverse.h"
#include "lower/code.h"
#include "lower/gpu/memory/gathers.h"
#include "lower/gpu/memory/tma.h"
#include "lower/gpu/schedule/roles.h"

namespace tw {
namespace {

Expr full(const Pipe& pipe, const Expr& slot) { return address(pipe.barriers, {i32(0), slot}); }
Expr empty(const Pipe& pipe, const Expr& slot) { return address(pipe.barriers, {i32(1), slot}); }

class PipeLowering {
 public:
  PipeLowering(const Stmt& kernel, const GpuEnv& env) : env_(env) {
    for_each<Pipe>(kernel, [&](const Pipe& pipe) { pipes_[pipe.barriers] = pipe; });
    for_each<Handover>(kernel, [&](const Handover& op) {
      phases_.try_emplace(op.slot, "phase", DType::I32, Scope::Local, std::vector<int64_t>{1});
    });
  }

  Stmt lower(const Stmt& s, const GpuEnv& here) const {
    Code code(s.loc(), env_.facts);
    if (const auto* pipe = s.as<Pipe>()) {
      open(code, *pipe);
    } else if (const auto* op = s.as<Handover>()) {
      take_step(code, *op);
    } else if (const auto* slot = s.as<Allocate>(); slot && phases_.contains(slot->buffer)) {
      code.add(s);
      code.store(code.allocate(phases_.at(slot->buffer)), {i32(0)}, i32(0));
    } else if (s.as<Async>() && here.role.first >= env_.threads()) {
      if (!started<Copy>(s)) return expand_gather(s.as<Async>()->operation, here);
      load_boxes(code, *started<Copy>(s), env_.facts);
    } else {
      return s;
    }
    return code.finish();
  }

 private:
  void open(Code& code, const Pipe& pipe) const {
    code.when(both(eq(env_.warp, 0), env_.leader), [&] {
      code.unrolled("s", pipe.depth(), [&](const Var& slot) {
        code.run(Opcode::MbarrierInit, {full(pipe, slot), i32(pipe.writers)});
        code.run(Opcode::MbarrierInit, {empty(pipe, slot), i32(pipe.readers)});
      });
    });
  }

  void take_step(Code& code, const Handover& op) const {
    using enum Handover::Step;
    const Pipe& pipe = pipes_.at(op.pipe);
    const Buffer& phase = phases_.at(op.slot);
    const Expr slot = value_of(op.slot);
    switch (op.step) {
      case Acquire:
        code.run(Opcode::MbarrierWait, {empty(pipe, slot), value_of(phase) ^ 1});
        if (pipe.tma_bytes == 0) return;
        return code.when(pipe.gathers ? drives_tma(env_) : boolean(true), [&] {
          code.run(Opcode::MbarrierArriveExpect, {full(pipe, slot), i32(pipe.tma_bytes)});
        });
      case Commit:
        if (pipe.gathers) return code.run(Opcode::CopyAsyncArrive, {full(pipe, slot)});
        if (pipe.tma_bytes == 0) code.run(Opcode::MbarrierArrive, {full(pipe, slot)});
        return;
      case Wait:
        code.run(Opcode::MbarrierWait, {full(pipe, slot), value_of(phase)});
        if (pipe.gathers) code.run(Opcode::FenceProxyAsync);
        return;
      case Release: return release(code, pipe, slot);
      case ReleasePrevious:
        return release(code, pipe, select(eq(slot, 0), i32(pipe.depth()), slot) - 1);
      case Drain:
        return code.loop("s", i32(pipe.depth()), LoopKind::Rolled, [&](const Var&) {
          code.run(Opcode::MbarrierWait, {empty(pipe, slot), value_of(phase) ^ 1});
          take_step(code, {Advance, op.pipe, op.slot});
        });
      case Advance:
        code.store(op.slot, {i32(0)}, slot + 1);
        return code.when(eq(slot, pipe.depth()), [&] {
          code.store(op.slot, {i32(0)}, i32(0));
          code.store(phase, {i32(0)}, value_of(phase) ^ 1);
        });
    }
  }

  /// Each warp arrives once, at every block that writes the slot.
  void release(Code& code, const Pipe& pipe, const Expr& slot) const {
    if (pipe.blocks == 1) {
      return code.when(env_.leader, [&] { code.run(Opcode::MbarrierArrive, {empty(pipe, slot)}); });
    }
    code.when(lt(env_.lane, pipe.blocks), [&] {
      code.run(Opcode::MbarrierArriveRemote, {empty(pipe, slot), env_.lane});
    });
  }

  const GpuEnv& env_;
  std::map<Buffer, Pipe> pipes_;
  BufferMap phases_;  ///< For each role's count of a pipe's slots.
};

}  // namespace

Stmt lower_pipes(const Stmt& kernel, const GpuEnv& env) {
  if (!has_producer(kernel)) return kernel;
  const PipeLowering lowering(kernel, env);
  return rewrite_in_roles(
      kernel, env, [&](const Stmt& s, const GpuEnv& here) { return lowering.lower(s, here); });
}

}  // namespace tw
