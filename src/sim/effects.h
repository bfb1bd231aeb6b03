#pragma once

#include "sim/place.h"
#include "sim/turn.h"

/// What instructions do, written from the hardware's formulas. None of this looks at the compiler's
/// tables or layouts, so that a mistake in those cannot cancel out.
namespace tw::sim {

/// The lanes that are past an instruction, and the state in which it leaves the others.
struct Outcome {
  Mask passed;
  Path::State others = Path::State::Stalled;
};

Outcome execute(const Turn& turn);

/// The lanes that must run the instruction together with those of the turn, and are not there.
Mask missing_lanes(const Turn& turn);

// warps.cpp: what the lanes of a warp, or the warps of a warpgroup, do together.
void warp_sync(const Turn& turn);
void elect(const Turn& turn);
void shuffle(const Turn& turn);
void vote(const Turn& turn);
Outcome set_register_limit(const Turn& turn);

/// Throws unless the other warps of the warpgroup run the same instructions on the same operands.
void keep_in_step(const Turn& turn, const std::array<uint64_t, 3>& operands = {});

// barriers.cpp
Outcome barrier_sync(const Turn& turn);
Outcome cluster_sync(const Turn& turn);
Outcome grid_sync(const Turn& turn);
void exit_threads(const Turn& turn);

// fences.cpp
void fence_memory(const Turn& turn);

/// What a lane's atomic operation on an element does for the order of other accesses.
void pass_news(const Turn& turn, int lane, const Place& place, bool writes);

// mbarriers.cpp
void mbarrier_init(const Turn& turn);
void mbarrier_arrive(const Turn& turn);
Outcome mbarrier_wait(const Turn& turn);

/// The block of the cluster that has `rank`, which must still be running.
ThreadBlock& neighbour(const Turn& turn, int64_t rank);

/// Announces `bytes` for the mbarrier at `address`, and returns the number of that delivery.
size_t start_delivery(const Turn& turn, ThreadBlock& to, int64_t address, int64_t bytes);
void finish_delivery(Delivery& delivery);

// copies.cpp
void copy_async(const Turn& turn);
void tma_load(const Turn& turn);
void tma_store(const Turn& turn);
void store_remote(const Turn& turn);

// remote.cpp
Outcome await_signal(const Turn& turn);
int64_t signal_seen_by(const Turn& one);
void remote_access(const Turn& turn);
void remote_move(const Turn& turn);
void remote_fence(const Turn& turn);
Outcome remote_quiet(const Turn& turn);

// pairs.cpp
void fma_pairs(const Turn& turn);
void mask_and_set(const Turn& turn);

// matrices.cpp
void load_matrix(const Turn& turn);
void store_matrix(const Turn& turn);
void mma(const Turn& turn);
void mfma(const Turn& turn);
void wgmma(const Turn& turn);

/// TMA and wgmma permute 16-byte pieces by bits of the shared address itself. A `span`
/// of 16 permutes nothing.
constexpr int64_t swizzle(int64_t address, int64_t span) {
  return address ^ (address >> 3 & (span - 16));
}

}  // namespace tw::sim
