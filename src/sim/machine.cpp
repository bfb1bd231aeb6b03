#include "sim/machine.h"

#include <algorithm>
#include <numeric>

#include "sim/world.h"
#include "support/integer.h"

namespace tw::sim {
namespace {

/// The most registers that the launch bounds leave to each thread.
int entry_registers(const Launch& launch, const GpuTarget& target) {
  const int threads = launch.threads * std::max(launch.blocks_per_sm, 1);
  return std::min(target.registers_per_sm / threads / 8 * 8, 255);
}

int lanes_from(int first_thread, const Machine& machine) {
  return std::min(machine.target.warp_size, machine.launch.threads - first_thread);
}

}  // namespace

Warp::Warp(ThreadBlock& block, int index, const SharedClock& start)
    : block(block),
      index(index),
      first_thread(index * block.cluster.machine.target.warp_size),
      all(first_lanes(lanes_from(first_thread, block.cluster.machine))),
      live(all),
      early(block.cluster.machine.is_dependent_launch ? all : 0),
      paths{{all}},
      timeline(block.cluster.agents, std::popcount(all), start),
      variables(block.cluster.machine.program.variables * kRow),
      forms(block.cluster.machine.program.variables),
      local_bytes(block.cluster.machine.program.local_bytes),
      locals(local_bytes * std::popcount(all)),
      marks(local_bytes),
      registers(local_bytes / 4),
      register_limit(entry_registers(block.cluster.machine.launch, block.cluster.machine.target)) {
  block.cluster.agents += std::popcount(all);
  std::array<uint64_t, kMaxLanes> numbers{};
  std::iota(numbers.begin(), numbers.end(), first_thread);
  assign(Program::kThread, {numbers.data(), 1}, all);
  numbers[0] = block.index;
  assign(Program::kBlock, {numbers.data()}, all);
}

void Warp::assign(int64_t slot, Value value, Mask lanes) {
  uint64_t* to = &variables[slot * kRow];
  Form& form = forms[slot];
  if (value.uniform() && !value.tainted && lanes == live) {
    *to = *value.data;
    form = {.uniform = true};
    return;
  }
  if (form.uniform) std::fill_n(to + 1, std::popcount(all) - 1, *to);
  if (value.tainted && !form.tainted) std::fill_n(to + kMaxLanes, kMaxLanes, kDefined);
  form = {.tainted = value.tainted || (form.tainted && lanes != live)};
  for (const int lane : Each(lanes)) to[lane] = value.bits(lane);
  for (const int lane : Each(form.tainted ? lanes : 0)) to[kMaxLanes + lane] = value.origin(lane);
}

ThreadBlock::ThreadBlock(Cluster& cluster, int index, const SharedClock& start)
    : cluster(cluster),
      index(index),
      live_threads(cluster.machine.launch.threads),
      shared(cluster.machine.launch.shared_bytes, kPoison) {
  if (cluster.machine.config.sanitizes) marks.emplace(std::ssize(shared));
  const int64_t count = ceil_div(live_threads, cluster.machine.target.warp_size);
  for (int warp = 0; warp < count; ++warp) warps.emplace_back(*this, warp, start);
  warpgroups.resize(live_threads / cluster.machine.target.warp_size / kWarpsPerGroup);
}

int ThreadBlock::id() const { return cluster.machine.self.first + index; }

const Launched& Machine::launch_of(int block) const {
  if (block >= self.first && block < self.end()) return self;
  return *std::prev(std::ranges::upper_bound(launch_history.launches, block, {}, &Launched::first));
}

Cluster::Cluster(Machine& machine, int first_index)
    : machine(machine),
      first_block(machine.self.first + first_index),
      size(machine.launch.cluster),
      live_threads(size * machine.launch.threads) {
  const auto start = std::make_shared<const Clock>(
      Clock{{}, machine.world ? machine.world->knowledge() : Releases()});
  for (int rank = 0; rank < size; ++rank) blocks.emplace_back(*this, first_index + rank, start);
}

}  // namespace tw::sim
