#include <cstring>

#include "sim/effects.h"
#include "sim/memory.h"
#include "sim/names.h"
#include "sim/races.h"

namespace tw::sim {
namespace {

/// An mbarrier's state is kept aside. Its bytes hold this, so that overwriting them destroys it.
constexpr uint64_t kSeal = 0xFFFF'BA44'FFFF'1E44;
constexpr int64_t kMaxCount = (1 << 20) - 1;

std::string name_of(const WarpStep& step, int64_t address) {
  return name_shared(step.machine.program, step.code, address);
}

/// The mbarrier at `address`, which that operand of the instruction gave.
Mbarrier& find(const WarpStep& step, const Access& access, ThreadBlock& owner, size_t operand,
               int64_t address) {
  const std::byte* bytes = shared_bytes(step, access, owner, operand, address, sizeof kSeal).data;
  const auto found = owner.mbarriers.find(address);
  if (found == owner.mbarriers.end() || std::memcmp(bytes, &kSeal, sizeof kSeal) != 0) {
    step.fault("the mbarrier ", name_of(step, address), " of block ", owner.index,
               found == owner.mbarriers.end() ? " is not initialised" : " has been overwritten");
  }
  return found->second;
}

void end_phase_if_complete(Mbarrier& barrier) {
  if (barrier.pending_arrivals != 0 || barrier.pending_bytes != 0) return;
  ++barrier.phase;
  barrier.pending_arrivals = barrier.arrivals;
  barrier.meeting.set(barrier.agent, ++barrier.time);
  barrier.completed = barrier.meeting.publish();
}

int64_t checked_count(const WarpStep& step, int64_t count, int64_t least, std::string_view what) {
  if (count < least || count > kMaxCount) {
    step.fault("an mbarrier counts from ", least, " to ", kMaxCount, ' ', what, ", not ", count);
  }
  return count;
}

}  // namespace

ThreadBlock& neighbour(const WarpStep& step, int64_t rank) {
  Cluster& cluster = step.cluster();
  if (rank < 0 || rank >= cluster.size) {
    step.fault("a cluster of ", cluster.size, " has no block of rank ", rank);
  }
  ThreadBlock& block = cluster.blocks[rank];
  if (block.live_threads == 0) {
    step.fault("block ", block.index, " exits while its shared memory is in use: it has not waited",
               " for this ", step.code.instruction().opcode);
  }
  return block;
}

void mbarrier_init(const WarpStep& step) {
  const Value address = step.operand(0);
  const Value arrivals = step.operand(1);
  for (const int lane : Each(step.lanes)) {
    const WarpStep one = step.with(only(lane));
    const Access access = access_by(one, Touch::BarrierInit);
    std::memcpy(shared_bytes(one, access, step.block(), 0, address[lane], sizeof kSeal).data,
                &kSeal, sizeof kSeal);
    const auto [entry, is_new] = step.block().mbarriers.try_emplace(address[lane]);
    Mbarrier& barrier = entry->second;
    barrier = {.agent = is_new ? step.cluster().agents++ : barrier.agent,
               .time = barrier.time,
               .arrivals = checked_count(one, arrivals[lane], 1, "arrivals"),
               .pending_arrivals = arrivals[lane]};
  }
}

void mbarrier_arrive(const WarpStep& step) {
  const Opcode opcode = step.code.instruction().opcode;
  const Value address = step.operand(0);
  const Value extra = step.code.operands.size() == 1 ? address : step.operand(1);
  const Value rank = opcode == Opcode::MbarrierArriveExpectRemote ? step.operand(2) : extra;
  const bool is_remote =
      opcode == Opcode::MbarrierArriveRemote || opcode == Opcode::MbarrierArriveExpectRemote;
  for (const int lane : Each(step.lanes)) {
    const WarpStep one = step.with(only(lane));
    ThreadBlock& owner = is_remote ? neighbour(one, rank[lane]) : step.block();
    Mbarrier& barrier = find(one, access_by(one, Touch::BarrierUse), owner, 0, address[lane]);
    if (opcode == Opcode::MbarrierExpect) {
      barrier.pending_bytes += checked_count(one, extra[lane], 0, "bytes");
      continue;
    }
    if (barrier.pending_arrivals == 0) {
      one.fault("too many arrivals at ", name_of(one, address[lane]), ": it has had all ",
                barrier.arrivals, " of this phase, and waits for ", barrier.pending_bytes,
                " bytes; give T.alloc_barrier the number of threads that arrive in a phase");
    }
    if (opcode == Opcode::MbarrierArriveExpect || opcode == Opcode::MbarrierArriveExpectRemote) {
      barrier.pending_bytes += checked_count(one, extra[lane], 0, "bytes");
    }
    if (opcode == Opcode::CopyAsyncArrive) {
      History& history = step.warp.timeline.history(lane);
      history.copy_arrivals.push_back({history.copies.open(), barrier.agent, barrier.time + 1});
      history.copies.cut();
    }
    step.warp.timeline.release(one.lanes, barrier.meeting);
    --barrier.pending_arrivals;
    end_phase_if_complete(barrier);
  }
}

Outcome mbarrier_wait(const WarpStep& step) {
  const Value address = step.operand(0);
  const Value parity = step.operand(1);
  Mask passed = 0;
  for (Mask rest = step.lanes; rest != 0;) {
    const int lane = lowest(rest);
    const WarpStep alike = step.with(parity.like_first(address.like_first(rest)));
    rest &= ~alike.lanes;
    if (parity.bits(lane) > 1) alike.fault("a parity is 0 or 1, not ", parity[lane]);
    const Mbarrier& barrier =
        find(alike, access_by(alike, Touch::BarrierUse), step.block(), 0, address[lane]);
    if (barrier.phase % 2 == parity[lane]) continue;
    if (barrier.completed) step.warp.timeline.acquire(alike.lanes, *barrier.completed);
    passed |= alike.lanes;
  }
  return {passed};
}

size_t start_delivery(const WarpStep& step, ThreadBlock& to, int64_t address, int64_t bytes) {
  Cluster& cluster = step.cluster();
  const size_t number = cluster.deliveries.size();
  const auto known = to.mbarriers.find(address);
  cluster.deliveries.push_back({known != to.mbarriers.end() ? &known->second : nullptr, bytes});
  find(step, access_by(step, Touch::BarrierSignal, number), to, 2, address);
  cluster.under_way.push_back(number);
  return number;
}

void finish_delivery(Delivery& delivery) {
  Mbarrier& barrier = *delivery.barrier;
  delivery.end = barrier.time + 1;
  barrier.pending_bytes -= delivery.bytes;
  end_phase_if_complete(barrier);
}

}  // namespace tw::sim
