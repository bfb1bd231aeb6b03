#pragma once

#include "lower/gpu/schedule/live_ranges.h"

namespace tw {

/// Gives each pipelined loop of several wgmmas a modulo schedule, and writes that out. With two
/// stages, such as attention's, a loop gets a prologue and a drain:
///
///     for j:                       first(0); work(0)
///       first(j)                   for j from 1:
///       work(j)          ->          first(j); late(j - 1); work(j)
///       late(j)                    late(n - 1)
///
/// A loop is left alone if its fragments, which then live longer, would not fit in `registers` of
/// each thread. `produced` are the tiles that a producer fills.
Stmt software_pipeline(const Stmt& body, const LiveRanges& produced, int registers,
                       GpuContext& context);

}  // namespace tw
