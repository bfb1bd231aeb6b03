#include <utility>
#include "sim/effects.h"
#include "sim/races.h"

namespace tw::sim {
namespace {

/// Moves the lanes of `warp` that are parked at an `opcode` past it.
void resume(Warp& warp, Opcode opcode, const SharedClock& clock) {
  const std::vector<Step>& steps = warp.block.cluster.machine.program.steps;
  for (Path& path : warp.paths) {
    if (path.state != Path::State::Parked) continue;
    if (steps[path.step].instruction().opcode != opcode) continue;
    warp.timeline.adopt(path.lanes, clock);
    path = {path.lanes, path.step + 1};
  }
}

void try_to_open(Cluster& cluster) {
  if (cluster.arrived_threads == 0 || cluster.arrived_threads < cluster.live_threads) return;
  cluster.arrived_threads = 0;
  if (!cluster.barrier_agent) cluster.barrier_agent = cluster.agents++;
  cluster.meeting.set(*cluster.barrier_agent, 1);
  cluster.completed = cluster.meeting.publish();
  for (ThreadBlock& block : cluster.blocks) {
    for (Warp& warp : block.warps) {
      warp.at_cluster_barrier = 0;
      resume(warp, Opcode::ClusterSync, cluster.completed);
    }
  }
}

void count_arrival(const WarpStep& step) {
  if ((step.lanes & step.warp.owe_cluster_wait) != 0)
    step.fault("a thread arrives at the cluster's barrier again, without T.cluster_wait between");
  step.warp.at_cluster_barrier |= step.lanes;
  step.cluster().arrived_threads += std::popcount(step.lanes);
  try_to_open(step.cluster());
}

void check_warpgroups_finished(const ThreadBlock& block) {
  for (const Warpgroup& group : block.warpgroups) {
    if (group.unfinished.empty()) continue;
    const Warpgroup::Entry& entry = group.unfinished.front();
    throw KernelFault(entry.step->source.loc(), entry.step->instruction().opcode,
                      " needs a whole warpgroup, but only ", entry.warps,
                      " of its warps ran it in block ", block.index);
  }
}

}  // namespace

Outcome barrier_sync(const WarpStep& step) {
  const int warp_size = step.machine.target.warp_size;
  const int64_t id = step.uniform_operand(0, "the barrier");
  const int64_t threads = step.uniform_operand(1, "the barrier's thread count");
  if (id < 0 || id >= std::ssize(step.block().barriers)) step.fault("there is no barrier ", id);
  if (threads <= 0 || threads % warp_size != 0) {
    step.fault("barrier ", id, " must count whole warps, not ", threads, " threads");
  }

  NamedBarrier& barrier = step.block().barriers[id];
  if (barrier.arrived == 0) {
    barrier.threads = threads;
    barrier.first_arrival = &step.code;
  } else if (barrier.threads != threads) {
    step.fault("barrier ", id, " counts ", threads, " threads here, but ", barrier.threads, " at ",
               barrier.first_arrival->source.loc());
  }
  step.warp.timeline.release(step.lanes, barrier.meeting);
  const bool waits = step.code.instruction().opcode == Opcode::BarrierSync;
  if ((barrier.arrived += warp_size) < threads) {
    if (!waits) return {step.lanes};
    barrier.waiting.push_back(&step.warp);
    return {0, Path::State::Parked};
  }

  const SharedClock clock = barrier.meeting.publish();
  for (Warp* warp : barrier.waiting) resume(*warp, Opcode::BarrierSync, clock);
  if (waits) step.warp.timeline.adopt(step.lanes, clock);
  barrier = {};
  return {step.lanes};
}

Outcome cluster_sync(const WarpStep& step) {
  Cluster& cluster = step.cluster();
  step.warp.timeline.release(step.lanes, cluster.meeting);
  count_arrival(step);
  if (cluster.arrived_threads != 0) return {0, Path::State::Parked};
  step.warp.timeline.adopt(step.lanes, cluster.completed);
  return {step.lanes};
}

void cluster_arrive(const WarpStep& step) {
  Timeline& timeline = step.warp.timeline;
  Meeting& meeting = step.cluster().meeting;
  if (const bool is_relaxed = step.modifiers().count == 1; is_relaxed) {
    for (const int lane : Each(step.lanes))
      meeting.set(timeline.agent(lane), timeline.history(lane).barriers_fenced);
  } else {
    timeline.release(step.lanes, meeting);
  }
  count_arrival(step);
  step.warp.owe_cluster_wait |= step.lanes;
}

Outcome cluster_wait(const WarpStep& step) {
  Warp& warp = step.warp;
  if ((step.lanes & ~warp.owe_cluster_wait) != 0)
    step.fault(
        "a thread waits at the cluster's barrier, which needs its own T.cluster_arrive first");
  const Mask passed = step.lanes & ~warp.at_cluster_barrier;
  if (passed != 0) warp.timeline.acquire(passed, *step.cluster().completed);
  warp.owe_cluster_wait &= ~passed;
  return {passed};
}

Outcome grid_sync(const WarpStep& step) {
  Machine& machine = step.machine;
  ThreadBlock& block = step.block();
  if (!machine.launch.cooperative)
    step.fault("blocks wait for each other in a launch that is not cooperative");
  History& history = step.warp.timeline.history(lowest(step.lanes));
  if (!std::exchange(block.waits_for_grid, true)) {
    ++block.grid_syncs;
    if (machine.world != nullptr) {
      fence_memory(step);
      machine.at_grid_barrier.add(machine.releases, history.last_fence, history.acquired_at_fence);
    }
    // All that any block did before is ordered before all that follows.
    if (++machine.grid_arrivals % machine.blocks == 0) machine.global_shadow = Shadow();
  }
  block.waits_for_grid = machine.grid_arrivals < block.grid_syncs * machine.blocks;
  if (!block.waits_for_grid) history.acquired.join(machine.at_grid_barrier);
  return {block.waits_for_grid ? 0 : step.lanes};
}

void exit_threads(const WarpStep& step) {
  ThreadBlock& block = step.block();
  step.warp.live &= ~step.lanes;
  block.live_threads -= std::popcount(step.lanes);
  block.cluster.live_threads -= std::popcount(step.lanes);

  // To the cluster's barrier, a thread that has exited has arrived for good.
  block.cluster.arrived_threads -= std::popcount(step.lanes & step.warp.at_cluster_barrier);
  step.warp.timeline.release(step.lanes, block.cluster.meeting);
  try_to_open(block.cluster);

  step.warp.timeline.release(step.lanes, block.exits);
  if (block.live_threads == 0) {
    check_warpgroups_finished(block);
    check_left_alone(block);
    if (step.machine.world != nullptr) step.machine.at_exits.join(block.exits.publish()->releases);
  }
}

}  // namespace tw::sim
