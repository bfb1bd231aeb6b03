#pragma once

#include "lower/gpu/gpu_env.h"

namespace tw {

struct Duration {
  double cycles;
  bool is_starved;  ///< An SM has few warps however few registers they take, or registers spill.
};

/// A rough count of the cycles that an SM spends on its share of a kernel whose loops have their
/// layouts. It knows of idle schedulers, spills and the banks of shared memory, but not of the
/// tensors' bandwidth; so it serves only to compare forms of one kernel.
Duration estimate_duration(const GpuEnv& env);

}  // namespace tw
