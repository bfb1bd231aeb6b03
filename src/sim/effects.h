#pragma once

#include "sim/place.h"
#include "sim/warp_step.h"

/// What instructions do, written from the hardware's formulas. None of this looks at the compiler's
/// tables or layouts, so that a mistake in those cannot cancel out.
namespace tw::sim {

/// The lanes that are past an instruction, and the state in which it leaves the others.
struct Outcome {
  Mask passed;
  Path::State others = Path::State::Stalled;
};

Outcome execute(const WarpStep& step);

/// The lanes that must run the instruction together with those of the step, and are not there.
Mask missing_lanes(const WarpStep& step);

// warps.cpp: what the lanes of a warp, or the warps of a warpgroup, do together.
void warp_sync(const WarpStep& step);
void elect(const WarpStep& step);
void shuffle(const WarpStep& step);
void reduce(const WarpStep& step);
void vote(const WarpStep& step);
Outcome set_register_limit(const WarpStep& step);

/// Throws unless the other warps of the warpgroup run the same instructions on the same operands.
void keep_in_step(const WarpStep& step, const std::array<uint64_t, 3>& operands = {});

// barriers.cpp
Outcome barrier_sync(const WarpStep& step);
Outcome cluster_sync(const WarpStep& step);
void cluster_arrive(const WarpStep& step);
Outcome cluster_wait(const WarpStep& step);
Outcome grid_sync(const WarpStep& step);
void exit_threads(const WarpStep& step);

// fences.cpp
void fence_memory(const WarpStep& step);

/// What a lane's atomic operation on an element does for the order of other accesses.
void pass_news(const WarpStep& step, int lane, const Place& place, bool writes);

// mbarriers.cpp
void mbarrier_init(const WarpStep& step);
void mbarrier_arrive(const WarpStep& step);
Outcome mbarrier_wait(const WarpStep& step);

/// The block of the cluster that has `rank`, which must still be running.
ThreadBlock& neighbour(const WarpStep& step, int64_t rank);

/// Announces `bytes` for the mbarrier at `address`, and returns the number of that delivery.
size_t start_delivery(const WarpStep& step, ThreadBlock& to, int64_t address, int64_t bytes);
void finish_delivery(Delivery& delivery);

// copies.cpp
void copy_async(const WarpStep& step);
void tma_load(const WarpStep& step);
void tma_store(const WarpStep& step);
void store_remote(const WarpStep& step);
void copy_remote(const WarpStep& step);

// remote.cpp
Outcome await_signal(const WarpStep& step);
int64_t signal_seen_by(const WarpStep& one);
void remote_access(const WarpStep& step);
void remote_move(const WarpStep& step);
void remote_fence(const WarpStep& step);
Outcome remote_quiet(const WarpStep& step);

// pairs.cpp
void fma_pairs(const WarpStep& step);
void mask_and_set(const WarpStep& step);

// matrices.cpp
void load_matrix(const WarpStep& step);
void store_matrix(const WarpStep& step);
void mma(const WarpStep& step);
void mfma(const WarpStep& step);
void wgmma(const WarpStep& step);

/// TMA and wgmma permute 16-byte pieces by bits of the shared address itself. A `span`
/// of 16 permutes nothing.
constexpr int64_t swizzle(int64_t address, int64_t span) {
  return address ^ (address >> 3 & (span - 16));
}

}  // namespace tw::sim
