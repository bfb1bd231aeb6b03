#pragma once

#include "lower/gpu/schedule/schedule.h"

namespace tw {

/// Writes a Schedule out as warp roles and the pipes between them.
///
/// The producer gets the slice of the program that its copies need. The consumer gets all else: it
/// waits for a slot before the slot's first use, and frees it after the last. Each counts slots as
/// its own program goes, so conditions, nested loops and any trip count need no care.
Stmt expand_schedule(const Stmt& body, const Schedule& schedule, const TileOrder& order,
                     const GpuEnv& env);

}  // namespace tw
