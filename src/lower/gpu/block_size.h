#pragma once

#include "lower/gpu/gpu_env.h"

namespace tw {

/// Runs the passes that give an Env's kernel its layouts.
using LayOut = Kernel (*)(const Env&, const GpuTarget&, Report&);

/// Gives the block more threads than it asks for, unless the program could tell: until its
/// accumulators fit their registers, and then while a trial shows that it would clearly end sooner.
Kernel widen_block(Kernel kernel, const GpuEnv& env, Report& report, LayOut lay_out);

/// Settles in what terms the passes speak of the threads.
Kernel number_threads(Kernel kernel, const GpuEnv& env);

}  // namespace tw
