#include "sim/simulate.h"

#include <algorithm>
#include <iostream>
#include <random>
#include <sstream>

#include "ir/traverse.h"
#include "sim/deadlock.h"
#include "sim/effects.h"
#include "sim/memory.h"
#include "sim/spins.h"
#include "sim/undefined.h"
#include "sim/world.h"
#include "support/interruption.h"

namespace tw::sim {
namespace {

/// Takes the ready lanes that are furthest behind out of `paths`, with all others at their step.
/// The result has no lanes if none are ready.
Path take_hindmost(std::vector<Path>& paths) {
  Path taken{0, std::numeric_limits<int>::max()};
  for (const Path& path : paths) {
    if (path.state == Path::State::Ready) taken.step = std::min(taken.step, path.step);
  }
  std::erase_if(paths, [&](const Path& path) {
    const bool joins = path.step == taken.step && path.state != Path::State::Parked;
    if (joins) taken.lanes |= path.lanes;
    return joins;
  });
  return taken;
}

void print(const WarpStep& step) {
  const Print& op = *step.code.source.as<Print>();
  for (const int lane : Each(step.lanes)) {
    const WarpStep one = step.with(only(lane));
    if (op.fails && op.texts.size() == 1) one.fault(op.texts.front());
    std::ostringstream line;
    for (size_t i = 0; i < op.values.size(); ++i) {
      const uint64_t bits = one.operand(i).bits(lane);
      line << op.texts[op.fails ? i + 1 : i];
      if (op.values[i].dtype() == DType::F64) line << std::bit_cast<double>(bits);
      if (op.values[i].dtype() == DType::I64) line << static_cast<int64_t>(bits);
      if (op.values[i].dtype() == DType::U64) line << bits;
    }
    if (op.fails) one.fault(line.str(), op.texts.back());
    std::cout << line.str() + op.texts.back() + '\n' << std::flush;
  }
}

/// Takes the step at `path`, and returns whether that changed anything.
bool take_step(Machine& machine, Warp& warp, const Path& path) {
  const Step& code = machine.program.steps[path.step];
  const WarpStep step{machine, warp, code, path.lanes};
  Mask onward = path.lanes;
  Path others{0, code.target};
  switch (code.kind) {
    case Step::Kind::Assign: warp.assign(code.target, step.operand(0), path.lanes); break;
    case Step::Kind::Allocate: {
      const Array& array = *code.operands[0].array;
      for (const int lane : Each(path.lanes)) {
        std::fill_n(warp.locals_of(lane) + array.offset, array.bytes, kPoison);
      }
      if (machine.config.sanitizes) warp.marks.forget(array.offset, array.bytes, path.lanes);
      break;
    }
    case Step::Kind::Store:
      store(step, *code.operands[0].array, step.operand(0), code.width, step.operand(1));
      break;
    case Step::Kind::Update: update(step); break;
    case Step::Kind::Print: print(step); break;
    case Step::Kind::Branch: {
      const Value condition = step.operand(0);
      if (condition.tainted) check_decider(step, condition, "a branch");
      onward = condition.holds(path.lanes);
      break;
    }
    case Step::Kind::Goto:
      onward = 0;
      if (code.source.as<While>() && is_spinning(step))
        others = {0, path.step, Path::State::Stalled};
      break;
    case Step::Kind::Instruction: {
      const Outcome outcome = execute(step);
      onward = outcome.passed;
      others = {0, path.step, outcome.others};
      const Opcode opcode = code.instruction().opcode;
      if (onward != 0 && opcode != Opcode::FenceMemory && opcode != Opcode::Sleep)
        ++machine.changes;
      break;
    }
    case Step::Kind::Exit: exit_threads(step); return true;
  }
  others.lanes = path.lanes & ~onward;
  if (onward != 0) warp.paths.push_back({onward, path.step + 1});
  if (others.lanes != 0) warp.paths.push_back(others);
  return onward != 0 || others.state != Path::State::Stalled;
}

/// Runs a warp for at most `steps`, and returns whether it moved.
bool run(Machine& machine, Warp& warp, int64_t steps) {
  interruption::check();
  for (Path& path : warp.paths) {
    if (path.state == Path::State::Stalled) path.state = Path::State::Ready;
  }
  bool moved = false;
  while (steps > 0) {
    const Path path = take_hindmost(warp.paths);
    if (path.lanes == 0) break;
    if (take_step(machine, warp, path)) {
      moved = true;
      --steps;
    }
  }
  return moved;
}

/// Schedules the resident warps and TMA, as the seed decides.
class Scheduler {
 public:
  Scheduler(Machine& machine, int64_t blocks, size_t resident_clusters)
      : machine_(machine),
        blocks_(blocks),
        resident_clusters_(resident_clusters),
        random_(machine.config.seed + (machine.world ? machine.world->next_seed() : 0)) {}

  void run_to_end() {
    for (admit(); !machine_.clusters.empty(); admit()) {
      bool moved = false;
      for (Cluster& cluster : machine_.clusters) moved |= advance(cluster);
      if (machine_.world != nullptr) {
        machine_.world->pause(moved ? nullptr : &describe_);
      } else if (!moved) {
        const auto [loc, text] = describe_();
        throw KernelFault(loc, "deadlock", text);
      }
      machine_.clusters.remove_if([](const Cluster& cluster) { return cluster.live_threads == 0; });
    }
  }

 private:
  void admit() {
    while (machine_.clusters.size() < resident_clusters_ && started_ < blocks_) {
      started_ += machine_.clusters.emplace_back(machine_, static_cast<int>(started_)).size;
    }
  }

  /// Gives every warp one slice of time, from a few steps to thousands, in a random order.
  bool advance(Cluster& cluster) {
    order_.clear();
    for (ThreadBlock& block : cluster.blocks) {
      for (Warp& warp : block.warps) {
        if (warp.live == 0) continue;
        order_.push_back(&warp);
        std::swap(order_.back(), order_[random_() % order_.size()]);
      }
    }
    bool moved = false;
    for (Warp* warp : order_) {
      moved |= run(machine_, *warp, int64_t{1} << random_() % 14);
      if (random_() % 2 == 0) moved |= deliver_one(cluster);
    }
    return moved || deliver_one(cluster);
  }

  bool deliver_one(Cluster& cluster) {
    std::vector<size_t>& under_way = cluster.under_way;
    if (under_way.empty()) return false;
    std::swap(under_way.back(), under_way[random_() % under_way.size()]);
    finish_delivery(cluster.deliveries[under_way.back()]);
    under_way.pop_back();
    return true;
  }

  Machine& machine_;
  int64_t blocks_;
  int64_t started_ = 0;
  size_t resident_clusters_;
  std::mt19937_64 random_;
  std::vector<Warp*> order_;
  RankScheduler::Describe describe_ = [this] {
    return describe_deadlock(machine_, blocks_ - started_);
  };
};

void check_launch(const Launch& launch, int64_t grid, const GpuTarget& target) {
  const auto require = [&](bool holds, const auto&... problem) {
    if (!holds)
      throw KernelFault(launch.body.loc(), "cannot launch ", launch.name, ": ", problem...);
  };
  require(launch.threads >= 1 && launch.threads <= target.max_threads, "a block has 1 to ",
          target.max_threads, " threads, not ", launch.threads);
  require(launch.shared_bytes <= target.shared_bytes_per_block, "it needs ", launch.shared_bytes,
          " bytes of shared memory, but a block has ", target.shared_bytes_per_block);
  require(launch.cluster >= 1 && launch.cluster <= (target.has_tma ? 8 : 1), target.arch,
          " has no clusters of ", launch.cluster);
  require(grid % launch.cluster == 0, "clusters of ", launch.cluster, " do not divide ", grid,
          " blocks");
  if (launch.communicates && launch.cooperative) {
    constexpr int64_t kBlocksPerSm = 32;
    const int64_t most =
        target.typical_sms *
        std::min({kBlocksPerSm, int64_t{target.threads_per_sm} / launch.threads,
                  target.shared_bytes_per_sm / std::max<int64_t>(launch.shared_bytes, 1)});
    require(grid <= most, "its ", grid, " blocks wait, so all must run at once, but a GPU of ",
            target.typical_sms, " SMs holds no more than ", most);
  }
  require(grid <= std::numeric_limits<int32_t>::max() / 2, grid, " blocks are too many");
}

/// The caller's world, if the launch has to do with that.
World* join_world(const Launch& launch, Program& program) {
  World* world = World::seat().world;
  bool takes_part = launch.communicates;
  for (auto& [buffer, array] : program.arrays) {
    array.is_symmetric =
        world != nullptr && buffer.in(Scope::Global) && world->owner_of(array.data);
    array.watched |= array.is_symmetric;
    takes_part |= array.is_symmetric;
  }
  program.has_fences |= takes_part;
  return takes_part ? world : nullptr;
}

}  // namespace

void simulate(const Launch& launch, int64_t grid, const std::vector<Argument>& arguments,
              const GpuTarget& target, const Config& config, UndefinedTracker& tracker) {
  if (grid <= 0) return;
  const int64_t resident = std::max(config.resident_blocks / std::max(launch.cluster, 1), 1);
  if (launch.persistent) grid = std::min(grid, resident * launch.cluster);
  check_launch(launch, grid, target);
  Program program = translate(launch, grid, arguments, config, tracker);
  World* world = join_world(launch, program);
  Launched alone{0, static_cast<int>(grid), launch.cluster, launch.threads, {}};
  for (const Step& step : program.steps) alone.lines.push_back(step.source.loc());
  LaunchHistory own;
  Machine machine{launch,
                  target,
                  config,
                  tracker,
                  std::move(program),
                  world,
                  world ? world->launch_history() : own,
                  world ? world->begin(alone) : alone};
  machine.blocks = grid;
  machine.is_dependent_launch = contains(launch.body, Opcode::AwaitEarlierKernels);
  Scheduler(machine, grid, launch.cooperative ? grid : resident).run_to_end();
  if (world != nullptr) world->end(machine.self, machine.at_exits);
}

}  // namespace tw::sim
