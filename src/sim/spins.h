#pragma once

#include "sim/turn.h"

namespace tw::sim {

/// For lanes at the end of a turn of a While: whether they are sure to go round in the same way
/// until some other thread does something.
bool is_spinning(const Turn& turn);

}  // namespace tw::sim
