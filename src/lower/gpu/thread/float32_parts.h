#pragma once

#include "lower/gpu/gpu_env.h"

namespace tw {

/// So many terms of a GEMM of float32 from `first`, whose operands a warp has in these registers.
struct GemmStep {
  const Gemm& gemm;
  Buffer a, b;
  Expr first;
  int64_t depth;
};

/// Adds them to the accumulator, at float32's full precision and over its whole range.
///
/// Each number is the exact sum of three bfloat16. Tensor cores round towards zero, so their sums
/// start anew in each step, and that of the high parts stays apart: it joins the accumulator last,
/// in one rounding, as a multiply-add's product would. Numbers whose parts or products could leave
/// the range count as zeros there; a warp that meets one adds its products afterwards, by
/// multiply-adds.
void multiply_in_parts(Code& code, const GemmStep& step, const SourceLoc& loc, const GpuEnv& env);

}  // namespace tw
