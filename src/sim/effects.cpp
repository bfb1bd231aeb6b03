#include "sim/effects.h"

#include "target/instructions.h"

namespace tw::sim {
namespace {

/// The instructions that only add to the history of each thread that runs them.
void add_to_history(const Turn& turn, Opcode opcode) {
  const Time now = turn.warp.timeline.now();
  const int pending = turn.modifiers().count;
  for (const int lane : Each(turn.lanes)) {
    History& history = turn.warp.timeline.history(lane);
    switch (opcode) {
      case Opcode::FenceProxyAsync:
        history.has_fenced_tensors |= pending == 1;
        if (pending == 1) break;
        history.proxy_fences.add(now);
        [[fallthrough]];
      case Opcode::FenceBarrierInit: history.init_fences.add(now); break;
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
  turn.warp.timeline.tick();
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

Mask missing_lanes(const Turn& turn) {
  const Instruction& op = turn.step.instruction();
  if (!is_collective(op.opcode)) return 0;
  Mask needed = turn.warp.all;
  if (op.opcode == Opcode::WarpSync || is_lane_exchange(turn.step.source)) needed = turn.warp.live;
  if (has_lane_mask(op)) {
    Mask named = 0;
    for (const int lane : Each(turn.lanes))
      named |= turn.operand(op.operands.size() - 1).bits(lane);
    needed &= named;
  }
  if (op.opcode == Opcode::Ballot || op.opcode == Opcode::Match)
    needed &= first_lanes(kVoters) << lowest(turn.lanes) / kVoters * kVoters;
  return needed & ~turn.lanes;
}

Outcome execute(const Turn& turn) {
  Warp& warp = turn.warp;
  const Opcode opcode = turn.step.instruction().opcode;
  if (!has_instruction(turn.machine.target, opcode)) {
    turn.fault(turn.machine.target.arch, " has no instruction ", opcode);
  }
  if (missing_lanes(turn) != 0) return {0};

  switch (opcode) {
    case Opcode::BarrierSync:
    case Opcode::BarrierArrive: return barrier_sync(turn);
    case Opcode::GridSync: return grid_sync(turn);
    case Opcode::FenceMemory: fence_memory(turn); break;
    case Opcode::CopyAsyncArrive:
    case Opcode::MbarrierExpect:
    case Opcode::MbarrierArrive:
    case Opcode::MbarrierArriveRemote:
    case Opcode::MbarrierArriveExpect: mbarrier_arrive(turn); break;
    case Opcode::ClusterSync: return cluster_sync(turn);
    case Opcode::MbarrierWait: return mbarrier_wait(turn);
    case Opcode::ReleaseRegisters:
    case Opcode::AcquireRegisters: return set_register_limit(turn);

    case Opcode::WarpSync: warp_sync(turn); break;
    case Opcode::Elect: elect(turn); break;
    case Opcode::Shuffle: shuffle(turn); break;
    case Opcode::Ballot:
    case Opcode::ActiveLanes:
    case Opcode::Match: vote(turn); break;

    case Opcode::MbarrierInit: mbarrier_init(turn); break;

    case Opcode::CopyAsync: copy_async(turn); break;
    case Opcode::TmaLoad:
    case Opcode::TmaLoadMulticast: tma_load(turn); break;
    case Opcode::TmaStore:
    case Opcode::TmaAdd: tma_store(turn); break;
    case Opcode::StoreRemote: store_remote(turn); break;

    case Opcode::FenceProxyAsync:
    case Opcode::FenceBarrierInit:
    case Opcode::CopyAsyncCommit:
    case Opcode::CopyAsyncWait:
    case Opcode::TmaCommit:
    case Opcode::TmaWaitRead:
    case Opcode::TmaWait: add_to_history(turn, opcode); break;

    case Opcode::LoadMatrix: load_matrix(turn); break;
    case Opcode::StoreMatrix: store_matrix(turn); break;
    case Opcode::MaskAndSet: mask_and_set(turn); break;
    case Opcode::FmaPairs: fma_pairs(turn); break;
    case Opcode::Mma: mma(turn); break;
    case Opcode::Mfma: mfma(turn); break;
    case Opcode::Wgmma:
    case Opcode::WgmmaRegisters: wgmma(turn); break;
    case Opcode::WgmmaFence:
      keep_in_step(turn);
      ++warp.product_fences;
      break;
    case Opcode::WgmmaCommit:
      keep_in_step(turn);
      warp.products.commit();
      break;
    case Opcode::WgmmaWait:
      keep_in_step(turn);
      warp.products.wait(turn.modifiers().count, warp.timeline.now());
      break;

    case Opcode::AwaitSignal: return await_signal(turn);
    case Opcode::RemotePut:
    case Opcode::RemoteGet: remote_move(turn); break;
    case Opcode::RemoteAccess: remote_access(turn); break;
    case Opcode::RemoteFence: remote_fence(turn); break;
    case Opcode::RemoteQuiet: return remote_quiet(turn);
    case Opcode::Publish:
    case Opcode::Observe: throw InternalError(opcode, " in lowered code");
    case Opcode::AwaitEarlierKernels: warp.early &= ~turn.lanes; break;

    case Opcode::AdmitLaterKernels:
    case Opcode::Sleep:
    case Opcode::Prefetch:
    case Opcode::TmaPrefetchMap:
    case Opcode::PinRegisters: break;
  }
  return {turn.lanes};
}

}  // namespace tw::sim
