#pragma once

#include "lower/gpu/gpu_env.h"

namespace tw {

/// Gives every fragment and every Parallel a layout, such that an iteration runs on threads that
/// hold the fragment elements it uses. It cannot fail.
///
/// Where a statement needs a fragment in another layout than `choose_layouts` has given it, it gets
/// a converted copy; where no layout serves its indices, a copy in shared memory. Updates of
/// fragments become reductions. Copies are made, and partial results combined, outside all the
/// serial loops in which nothing else needs that. Under fast math such a loop may also scale a sum,
/// which then scales its parts too.
Stmt infer_layouts(const Stmt& body, const GpuEnv& env, Report& report);

}  // namespace tw
