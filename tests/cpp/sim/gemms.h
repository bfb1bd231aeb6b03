#pragma once

#include "sim/rig.h"

/// Whole GEMMs, C = A Bᵀ from bfloat16 into float32, written as an expert would in CUDA.
namespace tw::sim {

struct GemmRig : Rig {
  GemmRig(int threads, int64_t grid, int m, int n, int k);

  Numbers expected() const;

  int m, n, k;
  Buffer a, b, c;
};

/// A producer and two consumer warpgroups around a ring of TMA loads, with one group of wgmmas in
/// flight and a TMA store. It is persistent; in clusters of two, each block multicasts half of B.
GemmRig hopper_gemm(int m, int n, int k, int cluster);

/// cp.async into two stages, ldmatrix and mma.sync. The sizes are multiples of 64.
GemmRig ampere_gemm(int m, int n, int k);

}  // namespace tw::sim
