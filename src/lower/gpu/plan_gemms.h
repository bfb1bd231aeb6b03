#pragma once

#include "lower/gpu/gpu_context.h"
#include "target/instructions.h"

namespace tw {

/// Gives each product the fastest unit that can take it, and divides it among the warps: wgmma,
/// else mma.sync or MFMA, else loops of multiply-adds. Operands that are not where the unit wants
/// them are copied there. Afterwards, c is a whole 32-bit fragment, b is shared, and a is shared or
/// a whole fragment.
Stmt plan_gemms(const Stmt& body, GpuContext& context);

inline WarpTiling tiling_of(const Gemm& gemm) {
  return {gemm.m(), gemm.n(), gemm.warps_m, gemm.warps_n, gemm.unit == GemmUnit::Mfma};
}

/// Whether K is the contiguous axis of the operand.
inline bool a_is_k_major(const Gemm& gemm) { return !gemm.transpose_a; }
inline bool b_is_k_major(const Gemm& gemm) { return gemm.transpose_b; }

/// Whether a region is a matrix on its buffer's last two axes.
inline bool is_on_last_axes(const Region& region) {
  return region.rank() == 2 && region.axes[0] == region.buffer.rank() - 2;
}

}  // namespace tw
