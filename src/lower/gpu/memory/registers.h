#pragma once

#include "lower/gpu/gpu_env.h"

/// How the blocks on an SM, and the roles in a block, share its registers and memory.
namespace tw {

/// Registers are granted in multiples of this.
inline constexpr int kRegisterStep = 8;

/// What a block takes of an SM.
struct Demand {
  bool has_producer = false;
  bool gathers = false;            ///< The producer does, with all its threads.
  int64_t fragment_registers = 0;  ///< Of each consumer thread, if all were needed at once.
  int64_t shared_bytes = 0;

  /// That of a kernel at the scheduled level.
  static Demand of(const Stmt& kernel);
};

/// The most registers that a thread needs at once, for a body whose fragments have their layouts.
int64_t registers_needed(const Stmt& body);

/// How many blocks should share an SM: two, if a small block with a producer leaves room, so that
/// one computes while the other stores. Zero leaves it to the hardware.
int blocks_per_sm(const Demand& demand, const GpuEnv& env);

/// The registers that each thread can have when a scheduled kernel starts.
int entry_registers(const GpuEnv& env);

/// The shared memory that a block may use, if so many share an SM.
int64_t shared_budget(const Demand& demand, int64_t blocks, const GpuEnv& env);

/// What a consumer can have, if the producer keeps the least and the block is alone.
int most_consumer_registers(const GpuEnv& env);

/// Every thread starts with an equal share. This has the producer's warpgroup hand most of its
/// over.
Stmt share_registers(const Stmt& kernel, const GpuEnv& env);

/// The assembler saves registers so that many blocks fit on an SM. If the grid or shared memory
/// allows only few anyway, or the kernel needs few registers, this tells it not to. It then keeps
/// more loads under way.
Kernel fit_to_occupancy(Kernel kernel, const GpuEnv& env);

}  // namespace tw
