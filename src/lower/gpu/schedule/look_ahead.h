#pragma once

#include "lower/gpu/gpu_env.h"

namespace tw {

/// A loop of tile operations would wait in every iteration for the single elements that steer it,
/// such as a mask's flags or a table's entries. This loads those one iteration early.
Stmt look_ahead(const Stmt& body, const GpuEnv& env);

}  // namespace tw
