#pragma once

/// Copies and products that a program starts and awaits itself.

#include <set>

#include "lower/gpu/gpu_context.h"

namespace tw {

/// Leaves asynchronous what the machine can run so, given the tiles' layouts, and has the rest done
/// at once, which the program cannot tell from being quick. Tells each wait what it may finish.
Stmt settle_asynchrony(const Stmt& body, GpuContext& context);

/// The shared tiles whose time of use the order of the text does not show.
std::set<Buffer> tiles_in_unknown_use(const Stmt& body);

/// The instructions by which a team's first thread has TMA make a copy.
Stmt expand_bulk_copy(const Copy& copy, const SourceLoc& loc, GpuContext& context);

}  // namespace tw
