#pragma once

#include "lower/gpu/gpu_context.h"

namespace tw {

/// Lets each wgmma run on until a statement needs its result or would change its operands, or its
/// block ends. Such a product becomes two statements, one that starts it and one that finishes it.
/// Loops that only multiply are left for `split_roles`, which can do better.
Stmt defer_waits(const Stmt& body, GpuContext& context);

}  // namespace tw
