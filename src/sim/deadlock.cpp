#include "sim/deadlock.h"

#include <tuple>

#include "sim/effects.h"
#include "sim/names.h"

namespace tw::sim {
namespace {

/// A wait. Those that are likelier to be the cause, rather than a consequence, sort first.
struct Wait {
  int rank;
  int step;
  int block;
  std::string what;

  bool operator<(const Wait& other) const {
    return std::tie(rank, step, block, what) <
           std::tie(other.rank, other.step, other.block, other.what);
  }
};

std::pair<int, std::string> awaited(const Turn& turn) {
  const Opcode opcode = turn.step.instruction().opcode;
  const ThreadBlock& block = turn.block();
  const int lane = lowest(turn.lanes);
  if (const Mask missing = missing_lanes(turn); missing != 0) {
    const bool gone = (missing & ~turn.warp.live) != 0;
    return {gone ? 0 : 3, cat(opcode, " needs the whole warp, but ", std::popcount(missing),
                              gone ? " of its lanes went past it" : " of its lanes are missing")};
  }
  switch (opcode) {
    case Opcode::AcquireRegisters:
      return {1, cat("setmaxnreg wants ", turn.modifiers().count, " registers a thread, up from ",
                     turn.warp.register_limit, ", and too few have been released")};
    case Opcode::MbarrierWait: {
      const int64_t address = turn.operand(0)[lane];
      const Mbarrier& barrier = block.mbarriers.at(address);
      return {2, cat("phase ", barrier.phase, " of the mbarrier ",
                     name_shared(turn.machine.program, turn.step, address), " lacks ",
                     barrier.pending_arrivals, " of ", barrier.arrivals, " arrivals and ",
                     barrier.pending_bytes, " bytes")};
    }
    case Opcode::BarrierSync: {
      const auto* barrier = std::ranges::find_if(block.barriers, [&](const NamedBarrier& b) {
        return std::ranges::count(b.waiting, &turn.warp) != 0;
      });

      return {4, cat("barrier ", barrier - block.barriers.data(), " has ", barrier->arrived, " of ",
                     barrier->threads, " threads")};
    }
    case Opcode::GridSync:
      return {3, cat("the grid's barrier has ", turn.machine.grid_arrivals % turn.machine.blocks,
                     " of ", turn.machine.blocks, " blocks")};
    default:
      return {5, cat("the cluster's barrier has ", block.cluster.waiting_threads, " of ",
                     block.cluster.live_threads, " threads")};
  }
}

}  // namespace

void report_deadlock(Cluster& cluster) {
  const std::vector<Step>& steps = cluster.machine.program.steps;
  std::map<Wait, std::vector<int>> waits;
  for (ThreadBlock& block : cluster.blocks) {
    for (Warp& warp : block.warps) {
      for (const Path& path : warp.paths) {
        const auto [rank, what] = awaited({cluster.machine, warp, steps[path.step], path.lanes});
        std::vector<int>& threads = waits[{rank, path.step, block.index, what}];
        for (const int lane : Each(path.lanes)) threads.push_back(warp.thread(lane));
      }
    }
  }
  std::string text = "deadlock";
  for (auto& [wait, threads] : waits) {
    std::ranges::sort(threads);
    text += cat("\n  ", name_threads(wait.block, threads), " at ", steps[wait.step].source.loc(),
                ": ", wait.what);
  }
  throw KernelFault(steps[waits.begin()->first.step].source.loc(), text);
}

}  // namespace tw::sim
