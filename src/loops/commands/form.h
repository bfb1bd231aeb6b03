#pragma once

#include "loops/nest/nest.h"

namespace tw::loops {

/// Refuses what code could not be generated for, whatever the dependences.
void check_form(const Nest& nest);

}  // namespace tw::loops
