#pragma once

#include "lower/gpu/gpu_env.h"

namespace tw {

/// Puts a barrier between any two statements whose regions may meet in the same memory from
/// different threads, one of them writing. It runs after placement, because tiles that share memory
/// conflict too. In a persistent block, the end of one tile is also ordered before the beginning of
/// the next.
///
/// Without automatic barriers, the program orders the uses whose threads it has chosen: those of
/// per-thread code, of loops and copies with layouts, and of the TMA copies and wgmmas that it
/// starts.
///
/// A barrier is that of the smallest role around both statements. WarpRoles that are apart get none
/// between them if the program has barriers of its own. A proxy fence comes before any barrier or
/// arrival that may pass what the threads wrote on to wgmma or TMA.
Stmt insert_barriers(const Stmt& kernel, const GpuEnv& env);

/// The buffers that threads load or store themselves, unlike those that only wgmma and TMA touch.
/// Even a load needs a proxy fence before TMA may overwrite its tile: on an H100 the arrival at an
/// mbarrier overtakes loads that are still under way.
std::set<Buffer> touched_by_threads(const Stmt& body);

}  // namespace tw
