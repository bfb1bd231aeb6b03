#pragma once

#include "lower/gpu/gpu_env.h"

namespace tw {

/// The instructions of a GEMM that `plan_gemms` has planned.
Stmt expand_gemm(const Gemm& gemm, const SourceLoc& loc, const GpuEnv& env);
/// The same without the wait, for an asynchronous atom.
Stmt start_gemm(const Gemm& gemm, const SourceLoc& loc, const GpuEnv& env);

/// Keeps ordinary uses of a local array from drifting across the wgmma fences and waits nearby.
void pin(Code& code, const Buffer& registers);

}  // namespace tw
