#pragma once

#include "lower/gpu/gpu_env.h"

namespace tw {

/// Gives every fragment and every Parallel a layout, such that an iteration runs on threads that
/// hold the fragment elements it uses. It cannot fail.
///
/// GEMMs fix the layouts of their operands. A loop takes the layout of a fragment that it goes
/// over, and passes it on to its other fragments; larger loops go first, and a loop with nothing to
/// follow gets what suits its memory accesses. Where a statement then needs a fragment in another
/// layout, it gets a converted copy; where no layout serves its indices, a copy in shared memory.
/// Updates of fragments become reductions.
Stmt infer_layouts(const Stmt& body, const GpuEnv& env, Report& report);

/// The layout that lets neighbouring threads use neighbouring addresses, in whole vectors.
FragmentLayout layout_for_memory(const Parallel& loop, const GpuEnv& env);

}  // namespace tw
