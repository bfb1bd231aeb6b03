#pragma once

#include "lower/gpu/schedule/plan.h"

/// How the blocks on a multiprocessor, and the roles in a block, share its registers and memory.
namespace tw {

/// Registers are granted in multiples of this.
inline constexpr int kRegisterStep = 8;

/// How many blocks should share a multiprocessor: two, if a small block with a producer leaves
/// room, so that one computes while the other stores. Zero leaves it to the hardware.
int blocks_per_sm(const Pipeline& pipeline, const GpuContext& context);

/// The registers that each thread can have when the kernel starts.
int entry_registers(const Pipeline& pipeline, const GpuContext& context);

/// The shared memory that a block may use, given the pipeline's blocks per multiprocessor.
int64_t shared_budget(const Pipeline& pipeline, const GpuContext& context);

/// What a consumer can have, if the producer keeps the least and the block is alone.
int most_consumer_registers(const GpuContext& context);

struct RegisterShares {
  int producer, consumer;
};

/// Every thread starts with an equal share, and the producer's warpgroup hands most of its over.
std::optional<RegisterShares> share_registers(const Pipeline& pipeline, const GpuContext& context);

}  // namespace tw
