#include "target/product_time.h"

#include <cmath>

#include "support/integer.h"

namespace tw {
namespace {

constexpr double kMultiply = 1.21e-7;  ///< For each byte of depth of each sum, on one processor.
constexpr double kReceive = 5.9e-6;    ///< For each byte that a processor takes in.
constexpr double kFromL2 = 4.9e-8, kFromMemory = 3.6e-7;  ///< For each byte, on the whole chip.
constexpr double kRagged = 1.42, kReadAgain = 1.36;       ///< Factors of those two.
constexpr double kTile = 0.33, kStore = 5e-5, kSplit = 1.5, kCluster = 1.9;
constexpr double kNorm = 2.4;  ///< The limits overlap, but not wholly: they add up in this norm.

/// For each byte that a processor asks for.
double straddling(int64_t alignment) {
  return alignment >= 128 ? 0 : alignment >= 32 ? 5.7e-6 : 1.24e-5;
}

double real(int64_t n) { return static_cast<double>(n); }

}  // namespace

double product_time(const ProductShape& shape, const ProductTiling& tiling, int64_t processors) {
  const int64_t down = ceil_div(shape.rows, tiling.rows * tiling.down);
  const int64_t across = ceil_div(shape.columns, tiling.columns * tiling.across);
  const int64_t cluster = tiling.down * tiling.across;
  const double blocks =
      real(shape.matrices) * real(down) * real(across) * real(cluster * tiling.splits);
  // Clusters of four or more do not fill all of the chip's groups of processors.
  const int64_t usable = tiling.splits <= 2 ? processors : processors * 10 / 11;
  const double waves = std::ceil(blocks / real(usable));

  const double m = real(tiling.rows), n = real(tiling.columns);
  const double line = real(ceil_div(ceil_div(shape.depth, tiling.depth), tiling.splits)) *
                      real(tiling.depth * shape.element);
  const double asked = line * (m / real(tiling.across) + n / real(tiling.down));
  const bool is_ragged = (shape.rows > tiling.rows && shape.rows % tiling.rows != 0) ||
                         shape.columns % tiling.columns != 0;
  const double read = real(shape.rows) * (across > 1 ? kReadAgain : 1) +
                      real(shape.columns) * (down > 1 ? kReadAgain : 1);
  const double traffic =
      read * real(shape.depth) * real(shape.element) + 2 * real(shape.rows) * real(shape.columns);

  double limits = 0;
  for (const double limit : {waves * line * m * n * kMultiply, waves * line * (m + n) * kReceive,
                             waves * asked * straddling(shape.alignment),
                             blocks * asked * kFromL2 * (is_ragged ? kRagged : 1),
                             real(shape.matrices) * traffic * kFromMemory})
    limits += std::pow(limit, kNorm);
  const double each_wave = kTile + m * n * kStore + (tiling.splits > 1 ? kSplit : 0);
  return std::pow(limits, 1 / kNorm) + waves * each_wave + (cluster > 1 ? kCluster : 0);
}

}  // namespace tw
