#pragma once

#include <vector>

#include "cost/gemm_time.h"

namespace tw {

using GemmTilings = std::vector<GemmTiling>;

/// The candidates for 16-bit operands.
GemmTilings gemm_tilings(const GemmShape& shape, const GpuTarget& target);

/// The same, and each again in as many parts as fill one wave of the chip, or two, or three.
GemmTilings with_parts(GemmTilings tilings, const GemmShape& shape, const GpuTarget& target);

/// The candidates for 8-bit operands with scales. A tile lies within one block of `block_scales`.
GemmTilings scaled_gemm_tilings(bool block_scales, const GpuTarget& target);

/// What a choice takes M for, so that few kernels serve all.
int64_t rounded_rows(int64_t m);

/// The candidate of a fitting height that `gemm_time` prefers.
GemmTiling best_gemm_tiling(GemmShape shape, GemmTilings candidates, const GpuTarget& target,
                            const GemmCosts& costs = kFittedCosts);

}  // namespace tw
