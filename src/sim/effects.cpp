#include "sim/effects.h"

#include "target/instructions.h"

namespace tw::sim {
namespace {

/// The instructions that only add to the history of each thread that runs them.
void add_to_history(const WarpStep& step, Opcode opcode) {
  const Time now = step.warp.timeline.now();
  const int pending = step.modifiers().count;
  for (const int lane : Each(step.lanes)) {
    History& history = step.warp.timeline.history(lane);
    switch (opcode) {
      case Opcode::FenceProxyAsync:
        history.has_fenced_tensors |= pending == 1;
        if (pending == 1) break;
        history.proxy_fences.add(now);
        history.init_fences.add(now);
        break;
      case Opcode::FenceBarrierInit: history.init_fences.add(history.barriers_fenced = now); break;
      case Opcode::CopyAsyncCommit: history.copies.commit(); break;
      case Opcode::CopyAsyncWait: history.copies.wait(pending, now); break;
      case Opcode::TmaCommit:
        history.store_reads.commit();
        history.store_writes.commit();
        break;
      case Opcode::TmaWait: history.store_writes.wait(pending, now); [[fallthrough]];
      case Opcode::TmaWaitRead: history.store_reads.wait(pending, now); break;
      default: throw InternalError(opcode, " is neither a fence, a commit nor a wait");
    }
  }
  step.warp.timeline.tick();
}

bool is_collective(Opcode opcode) {
  switch (opcode) {
    case Opcode::BarrierSync:
    case Opcode::BarrierArrive:
    case Opcode::WarpSync:
    case Opcode::Elect:
    case Opcode::Shuffle:
    case Opcode::Ballot:
    case Opcode::Match:
    case Opcode::Reduce:
    case Opcode::LoadMatrix:
    case Opcode::StoreMatrix:
    case Opcode::Mma:
    case Opcode::Mfma:
    case Opcode::Wgmma:
    case Opcode::WgmmaRegisters:
    case Opcode::WgmmaFence:
    case Opcode::WgmmaCommit:
    case Opcode::WgmmaWait:
    case Opcode::ReleaseRegisters:
    case Opcode::AcquireRegisters: return true;
    default: return false;
  }
}

}  // namespace

Mask missing_lanes(const WarpStep& step) {
  const Instruction& op = step.code.instruction();
  if (!is_collective(op.opcode)) return 0;
  Mask needed = step.warp.all;
  if (op.opcode == Opcode::WarpSync || is_lane_exchange(step.code.source)) needed = step.warp.live;
  if (has_lane_mask(op)) {
    Mask named = 0;
    for (const int lane : Each(step.lanes))
      named |= step.operand(op.operands.size() - 1).bits(lane);
    needed &= named;
  }
  if (op.opcode == Opcode::Ballot || op.opcode == Opcode::Match)
    needed &= first_lanes(kVoters) << lowest(step.lanes) / kVoters * kVoters;
  return needed & ~step.lanes;
}

Outcome execute(const WarpStep& step) {
  Warp& warp = step.warp;
  const Opcode opcode = step.code.instruction().opcode;
  if (!has_instruction(step.machine.target, opcode)) {
    step.fault(step.machine.target.arch, " has no instruction ", opcode);
  }
  if (missing_lanes(step) != 0) return {0};

  switch (opcode) {
    case Opcode::BarrierSync:
    case Opcode::BarrierArrive: return barrier_sync(step);
    case Opcode::GridSync: return grid_sync(step);
    case Opcode::FenceMemory: fence_memory(step); break;
    case Opcode::CopyAsyncArrive:
    case Opcode::MbarrierExpect:
    case Opcode::MbarrierArrive:
    case Opcode::MbarrierArriveRemote:
    case Opcode::MbarrierArriveExpectRemote:
    case Opcode::MbarrierArriveExpect: mbarrier_arrive(step); break;
    case Opcode::ClusterSync: return cluster_sync(step);
    case Opcode::ClusterArrive: cluster_arrive(step); break;
    case Opcode::ClusterWait: return cluster_wait(step);
    case Opcode::MbarrierWait: return mbarrier_wait(step);
    case Opcode::ReleaseRegisters:
    case Opcode::AcquireRegisters: return set_register_limit(step);

    case Opcode::WarpSync: warp_sync(step); break;
    case Opcode::Elect: elect(step); break;
    case Opcode::Shuffle: shuffle(step); break;
    case Opcode::Reduce: reduce(step); break;
    case Opcode::Ballot:
    case Opcode::ActiveLanes:
    case Opcode::Match: vote(step); break;

    case Opcode::MbarrierInit: mbarrier_init(step); break;

    case Opcode::CopyAsync: copy_async(step); break;
    case Opcode::TmaLoad:
    case Opcode::TmaLoadMulticast: tma_load(step); break;
    case Opcode::TmaStore:
    case Opcode::TmaAdd: tma_store(step); break;
    case Opcode::StoreRemote: store_remote(step); break;
    case Opcode::CopyRemote: copy_remote(step); break;

    case Opcode::FenceProxyAsync:
    case Opcode::FenceBarrierInit:
    case Opcode::CopyAsyncCommit:
    case Opcode::CopyAsyncWait:
    case Opcode::TmaCommit:
    case Opcode::TmaWaitRead:
    case Opcode::TmaWait: add_to_history(step, opcode); break;

    case Opcode::LoadMatrix: load_matrix(step); break;
    case Opcode::StoreMatrix: store_matrix(step); break;
    case Opcode::MaskAndSet: mask_and_set(step); break;
    case Opcode::FmaPairs: fma_pairs(step); break;
    case Opcode::Mma: mma(step); break;
    case Opcode::Mfma: mfma(step); break;
    case Opcode::Wgmma:
    case Opcode::WgmmaRegisters: wgmma(step); break;
    case Opcode::WgmmaFence:
      keep_in_step(step);
      ++warp.wgmma_fences;
      break;
    case Opcode::WgmmaCommit:
      keep_in_step(step);
      warp.wgmmas.commit();
      break;
    case Opcode::WgmmaWait:
      keep_in_step(step);
      warp.wgmmas.wait(step.modifiers().count, warp.timeline.now());
      break;

    case Opcode::AwaitSignal: return await_signal(step);
    case Opcode::RemotePut:
    case Opcode::RemoteGet: remote_move(step); break;
    case Opcode::RemoteAccess: remote_access(step); break;
    case Opcode::RemoteFence: remote_fence(step); break;
    case Opcode::RemoteQuiet: return remote_quiet(step);
    case Opcode::Publish:
    case Opcode::Observe: throw InternalError(opcode, " in lowered code");
    case Opcode::AwaitEarlierKernels: warp.early &= ~step.lanes; break;

    case Opcode::AdmitLaterKernels:
    case Opcode::Sleep:
    case Opcode::Prefetch:
    case Opcode::TmaPrefetchMap:
    case Opcode::PinRegisters: break;
  }
  return {step.lanes};
}

}  // namespace tw::sim
