#pragma once

#include <compare>
#include <cstdint>

#include "cost/gemm_costs.h"
#include "target/target.h"

namespace tw {

/// How an operand lies in memory.
struct GemmOperand {
  int64_t alignment = 128;   ///< What its rows start on a multiple of: 16, 32 or 128 bytes.
  bool depth_first = false;  ///< Its first axis is K.
  int64_t repeats =
      1;  ///< How often it holds each element of its tensor, as a convolution's patches do.

  auto operator<=>(const GemmOperand&) const = default;
};

/// A batch of GEMMs, each of M x K by K x N.
struct GemmShape {
  int64_t batch, m, n, k;
  int64_t element_bytes;
  GemmOperand a{}, b{};
  /// The epilogue's threads go along the result's rows themselves, so a tile must not be turned.
  bool walks_rows = false;

  auto operator<=>(const GemmShape&) const = default;
};

/// What one block takes of a GEMM, and how.
struct GemmTiling {
  int m, n, k;
  int stages = 1;
  int threads = 128;
  int splits = 1;                    ///< Split-K: how many blocks share a tile.
  int cluster_m = 1, cluster_n = 1;  ///< The extents of a cluster that multicasts its loads.
  /// Split-K through memory: so many such tiles share the terms, and a second kernel adds them up.
  int parts = 1;

  auto operator<=>(const GemmTiling&) const = default;
};

/// With fewer multiply-adds for each element loaded, memory sets the pace, which needs no full
/// wave.
inline constexpr int kLeastIntensityToStream = 64;
/// Handing a tile's accumulators over takes about as long as so many bytes of K do.
inline constexpr int kHandoverBytes = 1000;
/// Blocks that are out of step share only one operand in L2, along the grid's second axis. That
/// costs a whole wave if a tile has so few lines of it, half a wave for twice as many, and so on.
inline constexpr int64_t kLinesLost = 64;

/// A model of the microseconds that tensor cores take, from a cold cache.
double gemm_time(const GemmShape& shape, const GemmTiling& tiling, const GpuTarget& target,
                 const GemmCosts& costs = kFittedCosts);

}  // namespace tw
