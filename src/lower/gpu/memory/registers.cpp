#include "lower/gpu/memory/registers.h"

#include <algorithm>
#include <cmath>

#include "lower/gpu/schedule/roles.h"
#include "lower/place.h"
#include "support/integer.h"
#include "target/instructions.h"

namespace tw {
namespace {

constexpr int kMostRegisters = 240;
constexpr int kLeastForProducer = 24;
constexpr int kEnoughForProducer = 40;
constexpr int kEnoughToGather = 72;
constexpr int kReservedSharedBytes = 1024;
constexpr int kPlentyOfRegisters = 96, kFewRegisters = 64;
constexpr int kMostThreadsOfSmallBlock = 256;
constexpr int kMostBlocksOfSm = 16;  ///< The least that any architecture allows.

/// A thread can always be given this many registers besides those that hold its fragments.
constexpr int kSpareRegisters = 40;

/// Each quarter of the register file serves a quarter of the warps.
int equal_share(int64_t threads, const GpuTarget& target) {
  const int64_t resident = round_up(threads, int64_t{4} * target.warp_size);
  return static_cast<int>(target.registers_per_sm / resident / kRegisterStep * kRegisterStep);
}

int consumer_share(int entry, int producer, const GpuEnv& env) {
  const int share = entry + (entry - producer) * producer_threads(env) / env.threads();
  return std::min(share / kRegisterStep * kRegisterStep, kMostRegisters);
}

}  // namespace

Demand Demand::of(const Stmt& kernel) {
  Demand demand{.has_producer = tw::has_producer(kernel),
                .shared_bytes = Placement::of(kernel).bytes};
  for_each<Pipe>(kernel, [&](const Pipe& pipe) { demand.gathers |= pipe.gathers; });
  for_each<Allocate>(kernel, [&](const Allocate& op) {
    if (op.buffer.in(Scope::Fragment)) demand.fragment_registers += op.buffer.storage_bytes() / 4;
  });
  return demand;
}

int64_t registers_needed(const Stmt& body) {
  const Lifetimes lifetimes = lifetimes_of_fragments(body);
  int64_t most = 0;
  for (const auto& [fragment, lifetime] : lifetimes) {
    int64_t alive = 0;
    for (const auto& [other, its] : lifetimes) {
      if (its.meets({lifetime.first, lifetime.first})) alive += other.storage_bytes();
    }
    most = std::max(most, alive);
  }
  return most / 4 + kSpareRegisters;
}

int blocks_per_sm(const Demand& demand, const GpuEnv& env) {
  if (!demand.has_producer) return env.kernel.blocks_per_sm;
  const int64_t needed = ((demand.fragment_registers + kSpareRegisters) * env.threads() +
                          int64_t{kRegisterStep} * 3 * producer_threads(env));
  const bool two_fit =
      2 * needed <= env.target.registers_per_sm &&
      2 * (demand.shared_bytes + kReservedSharedBytes) <= env.target.shared_bytes_per_sm;
  return two_fit && env.threads() <= kWarpgroupWarps * env.target.warp_size ? 2 : 1;
}

int entry_registers(const GpuEnv& env) {
  return equal_share(int64_t{launched_threads(env.kernel)} * std::max(env.kernel.blocks_per_sm, 1),
                     env.target);
}

int64_t shared_budget(const Demand& demand, int64_t blocks, const GpuEnv& env) {
  if (!env.can_use_tma()) {
    // Little else hides the latency of memory there, so no block may lose its place.
    const int64_t registers = (demand.fragment_registers + kSpareRegisters) * env.threads();
    const int64_t bytes = demand.shared_bytes + kReservedSharedBytes;
    blocks = std::max(blocks, std::min(env.target.registers_per_sm / registers,
                                       env.target.shared_bytes_per_sm / bytes));
  }
  return blocks > 1 ? env.target.shared_bytes_per_sm / blocks - kReservedSharedBytes
                    : env.target.shared_bytes_per_block;
}

int most_consumer_registers(const GpuEnv& env) {
  const int entry = equal_share(env.threads() + producer_threads(env), env.target);
  return consumer_share(entry, kLeastForProducer, env);
}

Stmt share_registers(const Stmt& kernel, const GpuEnv& env) {
  const Demand demand = Demand::of(kernel);
  const int entry = entry_registers(env);
  if (!demand.has_producer || producer_threads(env) != kWarpgroupWarps * env.target.warp_size ||
      entry >= kMostRegisters)
    return kernel;
  const auto consumer = [&](int producer) { return consumer_share(entry, producer, env); };
  const int64_t wanted = demand.fragment_registers + kSpareRegisters + 2 * kRegisterStep;
  int producer = demand.gathers ? kEnoughToGather : kEnoughForProducer;
  while (producer > kEnoughForProducer && consumer(producer) < wanted) producer -= kRegisterStep;
  if (consumer(producer) < wanted && !demand.gathers) {
    while (consumer(producer) < consumer(kLeastForProducer)) producer -= kRegisterStep;
  }
  if (consumer(producer) <= entry) return kernel;
  std::vector<Stmt> stmts = statements(kernel);
  for (Stmt& s : stmts) {
    const auto* role = s.as<WarpRole>();
    if (!role) continue;
    const Instruction change =
        has_producer(s) ? Instruction{Opcode::ReleaseRegisters, {}, {.count = producer}}
                        : Instruction{Opcode::AcquireRegisters, {}, {.count = consumer(producer)}};
    s = {s.loc(), WarpRole{role->threads, block({{s.loc(), change}, role->body})}};
  }
  return block(stmts);
}

Kernel fit_to_occupancy(Kernel kernel, const GpuEnv& env) {
  if (kernel.blocks_per_sm > 0) return kernel;
  const Demand demand = Demand::of(kernel.body);
  // Blocks that wait for each other must all fit, on a smaller GPU too.
  const bool is_cooperative = env.communicates || contains(kernel.body, Opcode::GridSync);
  const double by_grid = std::ceil(env.most_tiles() * kernel.splits * (is_cooperative ? 2 : 1) /
                                   env.target.typical_sms);
  const int64_t by_memory =
      env.target.shared_bytes_per_sm / (demand.shared_bytes + kReservedSharedBytes);
  const int blocks =
      std::max(static_cast<int>(std::min(by_grid, static_cast<double>(by_memory))), 1);
  const int share = equal_share(int64_t{blocks} * env.threads(), env.target);
  int64_t needed = demand.fragment_registers + kSpareRegisters;
  for_each<Allocate>(kernel.body, [&](const Allocate& op) {
    if (op.buffer.in(Scope::Local)) needed += op.buffer.storage_bytes() / 4;
  });
  if (blocks <= kMostBlocksOfSm && share >= kPlentyOfRegisters)
    kernel.blocks_per_sm = needed <= share || is_cooperative ? blocks : 1;
  else if (needed <= kFewRegisters && env.threads() <= kMostThreadsOfSmallBlock)
    kernel.blocks_per_sm = 1;
  return kernel;
}

}  // namespace tw
