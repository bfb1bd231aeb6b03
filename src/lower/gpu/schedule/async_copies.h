#pragma once

#include "lower/gpu/schedule/schedule.h"

/// In a pipelined loop, the threads themselves can start the copies and gathers that no producer
/// takes: by cp.async, `stages - 1` iterations early, into slots that are used in turn.
namespace tw {

EarlyLoads loads_for_threads(const Stmt& body, const GpuEnv& env);

/// Moves the copies of `schedule.by_threads`, which have been made Async, to their earlier places.
Stmt start_copies_early(const Stmt& body, const Schedule& schedule, const GpuEnv& env);

}  // namespace tw
