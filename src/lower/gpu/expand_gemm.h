#pragma once

#include "lower/gpu/gpu_context.h"

namespace tw {

/// The instructions of a product that `plan_gemms` has planned.
Stmt expand_gemm(const Gemm& gemm, const SourceLoc& loc, GpuContext& context);

/// Keeps ordinary uses of a local array from drifting across the wgmma fences and waits nearby.
void pin(Code& code, const Buffer& registers);

}  // namespace tw
