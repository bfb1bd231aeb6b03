#pragma once

#include "sim/warp_step.h"

namespace tw::sim {

/// For lanes at the end of an iteration of a While: whether they are sure to go round in the same
/// way until some other thread does something.
bool is_spinning(const WarpStep& step);

}  // namespace tw::sim
