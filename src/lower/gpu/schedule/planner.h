#pragma once

#include "lower/gpu/gpu_env.h"

namespace tw {

/// Takes a kernel from the tile level to the scheduled level, by the best Schedule that fits.
///
/// Copies run as far ahead as the loops ask, if shared memory has room. If not, persistence goes
/// first, so that later tiles can use the pipes' memory; then stages, one by one; then the
/// producer. Loops with For::kAnyStages get what pays.
Kernel schedule(Kernel kernel, const GpuEnv& env, Report& report);

}  // namespace tw
