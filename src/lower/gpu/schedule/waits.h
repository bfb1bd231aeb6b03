#pragma once

#include "lower/gpu/gpu_context.h"

/// A wgmma runs on while its threads do other work. These say until when.
namespace tw {

inline bool is_warpgroup_gemm(const Stmt& s) {
  return s.as<Gemm>() && s.as<Gemm>()->unit == GemmUnit::Wgmma;
}

/// Whether a node can begin only once a running wgmma has finished, given whether an edge joins
/// them. Those that add to one accumulator follow each other without a wait.
bool must_await(const Stmt& running, const Stmt& next, bool is_joined);

/// Whether a loop's threads do nothing but issue wgmmas on shared tiles, and keep count. No wait
/// is then needed until the loop ends.
bool only_multiplies(const For& loop);

/// Puts each wgmma's wait before the first node of its block that needs it. Such a GEMM becomes two
/// statements, one that starts it and one that finishes it. Loops that only multiply are left to
/// `split_roles`, which carries their waits into the next iteration.
Stmt place_waits(const Stmt& body, GpuContext& context);

}  // namespace tw
