#pragma once

#include "analysis/contiguity.h"
#include "lower/gpu/gpu_env.h"

/// How well a loop's layout suits its accesses to memory.
namespace tw {

/// The layout that lets neighbouring threads use neighbouring addresses, in whole vectors of up to
/// `longest` elements.
FragmentLayout layout_for_memory(const Parallel& loop, const GpuEnv& env,
                                 int64_t longest = kVectorBytes);

/// A coalesced layout, or one in which each thread has fewer rows and more of each, if finding a
/// row takes divisions in `body`, as in a convolution. Neighbouring lanes still fill a sector.
FragmentLayout sparing_divisions(const FragmentLayout& layout, const std::vector<Var>& vars,
                                 const Stmt& body, int64_t element_bytes);

struct Coalescing {
  int64_t run = 1;             ///< So many adjacent elements go to one thread.
  bool fills_sectors = false;  ///< A warp's lanes together take runs of whole sectors.
};
Coalescing coalescing_of(const Parallel& loop, const FragmentLayout& layout, const Access& access);

/// For how many cycles a warp keeps the banks of a shared tile busy, by one access in all its
/// slots.
double bank_cycles_of(const Parallel& loop, const Access& access);

/// The same iterations on the same threads, but each goes first along a run of adjacent addresses.
FragmentLayout with_run_first(const Parallel& loop);

}  // namespace tw
