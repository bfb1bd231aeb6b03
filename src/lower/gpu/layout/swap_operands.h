#pragma once

#include "lower/gpu/gpu_env.h"

namespace tw {

/// Computes the transposes of a kernel's GEMMs, B^T A^T, if that suits the matrix instructions
/// better: their first operand needs many rows and may be in registers, and their second may have
/// as few as 8 columns. So GEMMs with few rows are swapped, and those whose B is a fragment.
Stmt swap_operands(const Stmt& body, const GpuEnv& env);

}  // namespace tw
