#pragma once

#include "loops/nest/nest.h"

namespace tw::loops {

/// Removes the dependences that come only from reusing a temporary. It gets a copy for each
/// iteration that takes no value over, and a later nest that starts afresh gets another temporary.
void privatize(Nest& nest, const Buffer& buffer);

}  // namespace tw::loops
