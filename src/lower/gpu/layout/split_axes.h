#pragma once

#include "lower/gpu/gpu_env.h"

namespace tw {

/// Where fragments are used in groups, as by `f[i, g * 32 + w]` or `scale[i, j / 32]`, splits that
/// axis in two, in every fragment and loop that goes along it. The indices are then plain loop
/// variables, which layouts can serve.
Stmt split_axes(const Stmt& body, const GpuEnv& env);

}  // namespace tw
