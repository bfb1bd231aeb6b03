#pragma once

#include "loops/nest/nest.h"

namespace tw::loops {

/// The nest of a function that one thread runs; anything else is a CompileError. Its stores are
/// named by `names` in order, or else S0, S1 and so on.
///
/// A temporary gets a copy for each iteration of the loops across which it carries no value, so
/// reusing one makes no dependence.
Nest extract(const Function& function, const std::vector<std::string>& names = {});

}  // namespace tw::loops
