#pragma once

#include <vector>

#include "cost/gemm_time.h"

namespace tw {

using GemmTilings = std::vector<GemmTiling>;

/// The candidates for 16-bit operands. If `b_transposed`, B is stored N x K.
GemmTilings gemm_tilings(const GemmShape& shape, bool b_transposed, const GpuTarget& target);

/// The same, and each again in as many parts as fill one wave of the chip, or two, or three.
GemmTilings with_parts(GemmTilings tilings, const GemmShape& shape, const GpuTarget& target);

/// The candidates for 8-bit operands with scales. A tile lies within one block of `block_scales`.
GemmTilings scaled_gemm_tilings(bool block_scales, const GpuTarget& target);

/// The candidate of a fitting height that `gemm_time` prefers. So that few kernels serve all M,
/// that is first rounded up: to a power of two up to 128, and to a multiple of 64 beyond.
GemmTiling best_gemm_tiling(GemmShape shape, GemmTilings candidates, const GpuTarget& target,
                            const GemmCosts& costs = kH100Costs);

}  // namespace tw
