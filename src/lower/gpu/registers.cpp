#include "lower/gpu/registers.h"

#include <algorithm>

#include "ir/traverse.h"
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

int blocks_per_sm(const Pipeline& pipeline, const GpuContext& context) {
  if (pipeline.pipes.empty()) return context.kernel.blocks_per_sm;
  const int64_t needed = ((pipeline.fragment_registers + kSpareRegisters) * context.threads() +
                          int64_t{kRegisterStep} * 3 * producer_threads(context));
  const bool two_fit =
      2 * needed <= context.target.registers_per_sm &&
      2 * (pipeline.placement.bytes + kReservedSharedBytes) <= context.target.shared_bytes_per_sm;
  return two_fit && context.threads() <= kWarpgroupWarps * context.target.warp_size ? 2 : 1;
}

int entry_registers(const Pipeline& pipeline, const GpuContext& context) {
  const int threads = context.threads() + (pipeline.pipes.empty() ? 0 : producer_threads(context));
  return equal_share(int64_t{threads} * std::max(pipeline.blocks_per_sm, 1), context.target);
}

int64_t shared_budget(const Pipeline& pipeline, const GpuContext& context) {
  int64_t blocks = pipeline.blocks_per_sm;
  if (!context.can_use_tma()) {
    // Little else hides the latency of memory there, so no block may lose its place.
    const int64_t registers = (pipeline.fragment_registers + kSpareRegisters) * context.threads();
    const int64_t bytes = pipeline.placement.bytes + kReservedSharedBytes;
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

std::optional<RegisterShares> share_registers(const Pipeline& pipeline, const GpuContext& context) {
  const int entry = context.entry_registers;
  if (producer_threads(context) != kWarpgroupWarps * context.target.warp_size ||
      entry >= kMostRegisters)
    return std::nullopt;
  const auto consumer = [&](int producer) { return consumer_share(entry, producer, context); };
  const int64_t wanted = pipeline.fragment_registers + kSpareRegisters + 2 * kRegisterStep;
  int producer = pipeline.pipes.gathers() ? kEnoughToGather : kEnoughForProducer;
  while (producer > kEnoughForProducer && consumer(producer) < wanted) producer -= kRegisterStep;
  if (consumer(producer) < wanted && !pipeline.pipes.gathers()) {
    while (consumer(producer) < consumer(kLeastForProducer)) producer -= kRegisterStep;
  }
  if (consumer(producer) <= entry) return std::nullopt;
  return RegisterShares{producer, consumer(producer)};
}

}  // namespace tw
