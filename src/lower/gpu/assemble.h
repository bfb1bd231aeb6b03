#pragma once

#include "lower/block_order.h"
#include "lower/gpu/fit.h"

namespace tw {

/// How many blocks should share a multiprocessor: two, if a small block with a producer leaves
/// room, so that one computes while the other stores. Zero leaves it to the hardware.
int blocks_per_sm(const Pipeline& pipeline, const GpuContext& context);

/// The registers that each thread can have when the kernel starts.
int entry_registers(const Pipeline& pipeline, const GpuContext& context);

/// The shared memory that a block may use, given the pipeline's blocks per multiprocessor.
int64_t shared_budget(const Pipeline& pipeline, const GpuContext& context);

/// Joins finished roles into one thread-level program: who runs what, on which tiles, with how many
/// registers.
Launch assemble(const Pipeline& pipeline, const BlockOrder& order, GpuContext& context);

}  // namespace tw
