#include "cost/gemm_tilings.h"

#include <algorithm>
#include <bit>
#include <iterator>

#include "support/error.h"
#include "support/integer.h"

namespace tw {
namespace {

// clang-format off
// M, N, K, stages, threads and splits.
constexpr GemmTiling kHopper[] = {
    {16, 64, 128, 5},       {16, 64, 128, 5, 128, 2},  {16, 64, 128, 4, 128, 4},  {16, 64, 128, 4, 128, 8},
    {16, 128, 128, 5},
    {32, 64, 128, 5},       {32, 64, 128, 5, 128, 2},  {32, 64, 128, 4, 128, 4},  {32, 128, 128, 5},
    {48, 64, 128, 6},       {48, 128, 64, 8},          {48, 256, 64, 5, 256},
    {64, 32, 128, 8},       {64, 64, 128, 6},          {64, 64, 128, 6, 128, 4},  {64, 96, 64, 10},
    {64, 128, 64, 8},       {64, 128, 64, 7, 128, 2},  {64, 128, 64, 7, 128, 4},  {64, 160, 64, 7},
    {64, 192, 64, 6},       {64, 256, 64, 5},
    {80, 64, 64, 10},       {80, 128, 64, 7, 256},     {80, 256, 64, 4, 256},
    {96, 64, 64, 10},       {96, 128, 64, 7, 256},     {96, 256, 64, 4, 256},
    {112, 128, 64, 6, 256}, {112, 256, 64, 4, 256},
    {128, 64, 64, 8, 256},  {128, 80, 64, 8, 256},     {128, 96, 64, 7, 256},
    {128, 128, 64, 6, 256}, {128, 128, 64, 5, 256, 4}, {128, 144, 64, 6, 256},    {128, 176, 64, 5, 256},
    {128, 192, 64, 5, 256}, {128, 224, 64, 4, 256},    {128, 256, 64, 4, 256},
    {144, 256, 64, 4, 256}, {160, 128, 64, 5, 256},    {160, 256, 64, 4, 256},
    {192, 128, 64, 5, 384}, {192, 160, 64, 4, 384},    {192, 192, 64, 4, 384},
    {256, 64, 64, 5, 256},  {256, 128, 64, 4, 256},    {256, 160, 64, 4, 256},
    // Two of these share an SM, and one stores its tile while the other multiplies.
    {64, 128, 64, 4},       {64, 192, 64, 3},          {128, 64, 64, 4, 256},     {128, 128, 64, 3},
};
constexpr GemmTiling kAmpere[] = {
    {16, 64, 128, 4}, {32, 64, 128, 4}, {64, 64, 64, 4}, {64, 128, 64, 3},
    {128, 128, 32, 4}, {128, 256, 32, 4, 256},
};
// A K of 256 is two GEMMs in each iteration.
constexpr GemmTiling kScaled[] = {
    {16, 64, 128, 8}, {16, 128, 128, 8}, {32, 64, 128, 8}, {32, 128, 128, 8},
    {64, 64, 128, 8}, {64, 128, 128, 8},
    {128, 64, 256, 4, 256}, {128, 128, 256, 3, 256},
    {128, 176, 128, 5, 256, 1, 2}, {128, 192, 128, 5, 256, 1, 2},
};
// clang-format on

/// The rows of a tile whose first axis is K come in pieces, and narrow ones are slow.
bool has_narrow_pieces(const GemmOperand& operand, int extent) {
  return operand.depth_first && extent > 32 && extent % 64 != 0;
}

/// Blocks that multicast go in step, which is not worth it for the much smaller operand.
GemmTilings with_pairs(const GemmTiling& plain) {
  GemmTilings tilings{plain};
  if (plain.splits > 1 || plain.m < 64) return tilings;
  if (2 * plain.n >= plain.m) tilings.emplace_back(plain).cluster_m = 2;
  if (2 * plain.m >= plain.n) tilings.emplace_back(plain).cluster_n = 2;
  return tilings;
}

/// A large B that is read just once leaves the cache first, and so waits for no dirty lines of
/// earlier kernels. `gemm_time` knows only a clean cache.
bool rereads_a_stream(const GemmShape& shape, const GemmTiling& tiling) {
  constexpr double kHalfOfL2 = 24 << 20;
  return shape.m <= 128 && tiling.m * tiling.cluster_m < shape.m &&
         static_cast<double>(shape.n) * static_cast<double>(shape.k * shape.element_bytes) >=
             kHalfOfL2;
}

}  // namespace

GemmTilings gemm_tilings(const GemmShape& shape, const GpuTarget& target) {
  if (!target.has_wgmma) return {std::begin(kAmpere), std::end(kAmpere)};
  GemmTilings tilings;
  for (const GemmTiling& plain : kHopper) {
    if (has_narrow_pieces(shape.a, plain.m) || has_narrow_pieces(shape.b, plain.n) ||
        (shape.walks_rows && plain.m > 32 && plain.m % 64 != 0))
      continue;
    for (const GemmTiling& tiling : with_pairs(plain)) {
      if (!rereads_a_stream(shape, tiling)) tilings.push_back(tiling);
    }
  }
  return tilings;
}

GemmTilings with_parts(GemmTilings tilings, const GemmShape& shape, const GpuTarget& target) {
  constexpr int64_t kMostWaves = 3, kLeastTermsOfPart = 512;
  for (GemmTiling tiling : GemmTilings(tilings)) {
    const int64_t tiles = shape.batch * round_up(ceil_div(shape.m, tiling.m), tiling.cluster_m) *
                          round_up(ceil_div(shape.n, tiling.n), tiling.cluster_n);
    for (int64_t waves = 1; waves <= kMostWaves && tiling.splits == 1 && tiles > 0; ++waves) {
      const int64_t parts =
          std::min(waves * target.typical_sms / tiles, shape.k / kLeastTermsOfPart);
      if (parts <= tiling.parts) continue;
      tiling.parts = static_cast<int>(parts);
      tilings.push_back(tiling);
    }
  }
  return tilings;
}

GemmTilings scaled_gemm_tilings(bool block_scales, const GpuTarget& target) {
  constexpr int64_t kScaleBlock = 128;
  // Without wgmma there are copies in float16 too.
  const int64_t widest = target.shared_bytes_per_block > 64 << 10 ? 128 : 64;
  GemmTilings tilings;
  for (GemmTiling tiling : kScaled) {
    if (block_scales && kScaleBlock % tiling.n != 0) continue;
    if (!target.has_wgmma) {
      if (tiling.m > 64 || tiling.n > widest) continue;
      tiling.stages = 3;
    }
    tilings.push_back(tiling);
  }
  return tilings;
}

int64_t rounded_rows(int64_t m) {
  return round_up(std::max<int64_t>(m, 1), m <= 128 ? 16 : m <= 512 ? 32 : 64);
}

GemmTiling best_gemm_tiling(GemmShape shape, GemmTilings candidates, const GpuTarget& target,
                            const GemmCosts& costs) {
  shape.m = rounded_rows(shape.m);
  const int64_t lowest = shape.m <= 64 ? 16 : shape.m <= 512 ? 32 : 64;
  const auto tallest = static_cast<int64_t>(std::bit_ceil<uint64_t>(shape.m));
  std::erase_if(candidates, [&](const GemmTiling& t) { return t.m < lowest || t.m > tallest; });
  ensure(!candidates.empty(), "no tiling suits ", shape.m, " rows");
  return std::ranges::min(candidates, {}, [&](const GemmTiling& tiling) {
    return gemm_time(shape, tiling, target, costs);
  });
}

}  // namespace tw
