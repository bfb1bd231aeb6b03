#include "lower/gpu/registers.h"

#include <algorithm>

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

/// A thread can always be given this many registers besides those that hold its fragments.
constexpr int kSpareRegisters = 40;

/// Each quarter of the register file serves a quarter of the warps.
int equal_share(int64_t threads, const GpuTarget& target) {
  const int64_t resident = round_up(threads, int64_t{4} * target.warp_size);
  return static_cast<int>(target.registers_per_sm / resident / kRegisterStep * kRegisterStep);
}

int consumer_share(int entry, int producer, const GpuContext& context) {
  const int share = entry + (entry - producer) * producer_threads(context) / context.threads();
  return std::min(share / kRegisterStep * kRegisterStep, kMostRegisters);
}

}  // namespace

Demand Demand::of(const Stmt& kernel) {
  Demand demand{.has_producer = tw::has_producer(kernel),
                .shared_bytes = Placement::of(kernel).bytes};
  demand.gathers = demand.has_producer && contains(kernel, Opcode::CopyAsyncArrive);
  for_each<Allocate>(kernel, [&](const Allocate& op) {
    if (op.buffer.in(Scope::Fragment)) demand.fragment_registers += op.buffer.storage_bytes() / 4;
  });
  return demand;
}

int blocks_per_sm(const Demand& demand, const GpuContext& context) {
  if (!demand.has_producer) return context.kernel.blocks_per_sm;
  const int64_t needed = ((demand.fragment_registers + kSpareRegisters) * context.threads() +
                          int64_t{kRegisterStep} * 3 * producer_threads(context));
  const bool two_fit =
      2 * needed <= context.target.registers_per_sm &&
      2 * (demand.shared_bytes + kReservedSharedBytes) <= context.target.shared_bytes_per_sm;
  return two_fit && context.threads() <= kWarpgroupWarps * context.target.warp_size ? 2 : 1;
}

int entry_registers(const Demand& demand, const GpuContext& context) {
  const int threads = context.threads() + (demand.has_producer ? producer_threads(context) : 0);
  return equal_share(int64_t{threads} * std::max(blocks_per_sm(demand, context), 1),
                     context.target);
}

int64_t shared_budget(const Demand& demand, int64_t blocks, const GpuContext& context) {
  if (!context.can_use_tma()) {
    // Little else hides the latency of memory there, so no block may lose its place.
    const int64_t registers = (demand.fragment_registers + kSpareRegisters) * context.threads();
    const int64_t bytes = demand.shared_bytes + kReservedSharedBytes;
    blocks = std::max(blocks, std::min(context.target.registers_per_sm / registers,
                                       context.target.shared_bytes_per_sm / bytes));
  }
  return blocks > 1 ? context.target.shared_bytes_per_sm / blocks - kReservedSharedBytes
                    : context.target.shared_bytes_per_block;
}

int most_consumer_registers(const GpuContext& context) {
  const int entry = equal_share(context.threads() + producer_threads(context), context.target);
  return consumer_share(entry, kLeastForProducer, context);
}

Stmt share_registers(const Stmt& kernel, const GpuContext& context) {
  const Demand demand = Demand::of(kernel);
  const int entry = context.entry_registers;
  if (!demand.has_producer ||
      producer_threads(context) != kWarpgroupWarps * context.target.warp_size ||
      entry >= kMostRegisters)
    return kernel;
  const auto consumer = [&](int producer) { return consumer_share(entry, producer, context); };
  const int64_t wanted = demand.fragment_registers + kSpareRegisters + 2 * kRegisterStep;
  int producer = demand.gathers ? kEnoughToGather : kEnoughForProducer;
  while (producer > kEnoughForProducer && consumer(producer) < wanted) producer -= kRegisterStep;
  if (consumer(producer) < wanted && !demand.gathers) {
    while (consumer(producer) < consumer(kLeastForProducer)) producer -= kRegisterStep;
  }
  if (consumer(producer) <= entry) return kernel;
  std::vector<Stmt> stmts = statements(kernel);
  for (Stmt& s : stmts) {
    const auto* role = s.as<Team>();
    if (!role) continue;
    const Instruction change =
        has_producer(s) ? Instruction{Opcode::ReleaseRegisters, {}, {.count = producer}}
                        : Instruction{Opcode::AcquireRegisters, {}, {.count = consumer(producer)}};
    s = {s.loc(), Team{role->threads, block({{s.loc(), change}, role->body})}};
  }
  return block(stmts);
}

}  // namespace tw
