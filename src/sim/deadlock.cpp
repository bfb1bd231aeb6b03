#include "sim/deadlock.h"

#include <set>
#include <tuple>

#include "ir/world.h"
#include "sim/effects.h"
#include "sim/names.h"

namespace tw::sim {
namespace {

/// Those that are likelier to be the cause, rather than a consequence, come first.
enum class Kind : uint8_t {
  LanesGone,
  Registers,
  Signal,
  Mbarrier,
  Spin,
  Grid,
  Lanes,
  Barrier,
  Cluster
};

struct Wait {
  Kind kind;
  int step;
  int block;
  std::string what;

  bool operator<(const Wait& other) const {
    return std::tie(kind, step, block, what) <
           std::tie(other.kind, other.step, other.block, other.what);
  }
};

std::pair<Kind, std::string> awaited(const WarpStep& step) {
  if (step.code.kind == Step::Kind::Goto) {
    return {Kind::Spin, "the loop changes nothing, and no other thread can change what it reads"};
  }
  const Opcode opcode = step.code.instruction().opcode;
  const ThreadBlock& block = step.block();
  const int lane = lowest(step.lanes);
  if (const Mask missing = missing_lanes(step); missing != 0) {
    const bool gone = (missing & ~step.warp.live) != 0;
    return {gone ? Kind::LanesGone : Kind::Lanes,
            cat(opcode, " needs the whole warp, but ", std::popcount(missing),
                gone ? " of its lanes went past it" : " of its lanes are missing")};
  }
  switch (opcode) {
    case Opcode::AcquireRegisters:
      return {Kind::Registers,
              cat("setmaxnreg wants ", step.modifiers().count, " registers a thread, up from ",
                  step.warp.register_limit, ", and too few have been released")};
    case Opcode::MbarrierWait: {
      const int64_t address = step.operand(0)[lane];
      const Mbarrier& barrier = block.mbarriers.at(address);
      return {Kind::Mbarrier, cat("phase ", barrier.phase, " of the mbarrier ",
                                  name_shared(step.machine.program, step.code, address), " lacks ",
                                  barrier.pending_arrivals, " of ", barrier.arrivals,
                                  " arrivals and ", barrier.pending_bytes, " bytes")};
    }
    case Opcode::BarrierSync: {
      const auto* barrier = std::ranges::find_if(block.barriers, [&](const NamedBarrier& b) {
        return std::ranges::count(b.waiting, &step.warp) != 0;
      });

      return {Kind::Barrier, cat("barrier ", barrier - block.barriers.data(), " has ",
                                 barrier->arrived, " of ", barrier->threads, " threads")};
    }
    case Opcode::AwaitSignal: {
      const WarpStep one = step.with(only(lane));
      return {Kind::Signal,
              cat(name_element(step.machine.program, *step.code.operands[1].array,
                               one.operand(1)[lane]),
                  " is ", signal_seen_by(one), ", and the wait is for it to be ",
                  static_cast<Comparison>(step.modifiers().count), ' ', one.operand(2)[lane])};
    }
    case Opcode::GridSync:
      return {Kind::Grid,
              cat("the grid's barrier has ", step.machine.grid_arrivals % step.machine.blocks,
                  " of ", step.machine.blocks, " blocks")};
    default:
      return {Kind::Cluster, cat("the cluster's barrier has ", block.cluster.arrived_threads,
                                 " of ", block.cluster.live_threads, " threads")};
  }
}

/// The lines that arrive at any of an array of mbarriers.
std::set<std::string> arrivals_at(const Array* barriers, const Program& program) {
  const std::set opcodes{Opcode::MbarrierArrive, Opcode::MbarrierArriveExpect,
                         Opcode::MbarrierArriveRemote, Opcode::MbarrierArriveExpectRemote,
                         Opcode::CopyAsyncArrive};
  std::set<std::string> lines;
  for (const Step& step : program.steps) {
    if (step.kind == Step::Kind::Instruction && opcodes.contains(step.instruction().opcode) &&
        step.operands[0].tile == barriers) {
      lines.insert(to_string(step.source.loc()));
    }
  }
  return lines;
}

std::string remedy(const Wait& wait, const Program& program, int64_t blocks_not_started) {
  switch (wait.kind) {
    case Kind::Registers: return "ask for fewer registers, or release more";
    case Kind::Signal: return "some rank must send that signal before it waits itself";
    case Kind::Mbarrier: {
      const auto lines = arrivals_at(program.steps[wait.step].operands[0].tile, program);
      if (lines.empty()) return "nothing arrives at that mbarrier: add T.barrier_arrive";
      return cat("check the wait's parity, and the mbarrier's count against the arrivals at ",
                 join(lines));
    }
    case Kind::Spin:
      if (blocks_not_started == 0)
        return "check that some thread writes the value that ends the loop";
      return cat("a block may wait only for blocks that have started, and ", blocks_not_started,
                 " cannot start until others end");
    default: return "every thread that a barrier counts must reach it, and equally often";
  }
}

}  // namespace

RankScheduler::Stall describe_deadlock(Machine& machine, int64_t blocks_not_started) {
  const std::vector<Step>& steps = machine.program.steps;
  std::map<Wait, std::vector<int>> waits;
  for (Cluster& cluster : machine.clusters) {
    for (ThreadBlock& block : cluster.blocks) {
      for (Warp& warp : block.warps) {
        for (const Path& path : warp.paths) {
          const auto [kind, what] = awaited({machine, warp, steps[path.step], path.lanes});
          std::vector<int>& threads = waits[{kind, path.step, block.index, what}];
          for (const int lane : Each(path.lanes)) threads.push_back(warp.thread(lane));
        }
      }
    }
  }
  // The other clusters are most likely stuck in the same way.
  const Wait cause = waits.begin()->first;
  const int size = machine.launch.cluster;
  std::string text;
  for (auto& [wait, threads] : waits) {
    if (wait.block / size != cause.block / size ||
        (cause.kind == Kind::Signal && wait.kind != cause.kind))
      continue;
    std::ranges::sort(threads);
    text += cat("\n  ", name_threads(wait.block, threads), " at ", steps[wait.step].source.loc(),
                ": ", wait.what);
  }
  return {steps[cause.step].source.loc(),
          cat(text, "\n  ", remedy(cause, machine.program, blocks_not_started), machine.suspects)};
}

}  // namespace tw::sim
