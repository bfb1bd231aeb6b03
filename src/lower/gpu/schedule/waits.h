#pragma once

#include "lower/gpu/gpu_env.h"
#include "lower/gpu/layout/plan_gemms.h"

/// A wgmma runs on while its threads do other work. These say until when.
namespace tw {

/// Whether a node can begin only once a running wgmma has finished, given whether an edge joins
/// them. Those that add to one accumulator follow each other without a wait.
bool must_await(const Stmt& running, const Stmt& next, bool is_joined);

/// Whether a loop's threads do nothing but issue wgmmas on shared tiles, and keep count. No wait
/// is then needed until the loop ends.
bool only_multiplies(const For& loop);

/// Makes each wgmma an Async, with an Await before the first node of its block that needs it.
Stmt place_waits(const Stmt& body, const GpuEnv& env);

/// That leaves out the loops that only multiply. Where their pipes can spare a slot, this has each
/// iteration start its GEMMs, then wait for those of the one before and free their slots. So the
/// tensor cores always have the next instruction.
Stmt carry_waits(const Stmt& consumer, const GpuEnv& env);

}  // namespace tw
