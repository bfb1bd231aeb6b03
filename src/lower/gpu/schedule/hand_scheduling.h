#pragma once

/// Copies and GEMMs that a program starts and awaits itself.

#include <set>

#include "lower/gpu/gpu_env.h"

namespace tw {

/// A program that starts only its GEMMs by hand, and asks for a pipeline, leaves its schedule to
/// the compiler after all. This makes them plain GEMMs, which the scheduler overlaps as it sees
/// fit.
Stmt take_over_gemms(const Stmt& body);

/// Leaves asynchronous what the machine can run so, given the tiles' layouts, and has the rest done
/// at once, which the program cannot tell from being quick. Tells each wait what it may finish.
Kernel settle_asynchrony(Kernel kernel, const GpuEnv& env);

/// The shared tiles whose time of use the order of the text does not show.
std::set<Buffer> tiles_in_unknown_use(const Stmt& body, const GpuEnv& env);

}  // namespace tw
