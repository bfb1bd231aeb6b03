#pragma once

#include "loops/nest/nest.h"

namespace tw::loops {

/// Times for `Schedule::arrange` in which statements share as few loops as their dependences allow,
/// and as few of the outer loops as possible are serial. None if the nest has that form already.
std::vector<std::pair<std::string, std::string>> times_from_isl(const Nest& nest);

}  // namespace tw::loops
