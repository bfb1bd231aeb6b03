#pragma once

#include "lower/gpu/gpu_env.h"

namespace tw {

/// Gives each pipelined loop of several wgmmas a modulo schedule, and writes that out. With two
/// stages, such as attention's, a loop gets a prologue and a drain:
///
///     for j:                       first(0); work(0)
///       first(j)                   for j from 1:
///       work(j)          ->          first(j); late(j - 1); work(j)
///       late(j)                    late(n - 1)
///
/// Then it places the waits. All that needs a producer, which alone keeps the operands coming
/// meanwhile, and room for fragments and tiles that live longer.
Stmt overlap_gemms(const Stmt& body, const GpuEnv& env, Report& report);

}  // namespace tw
