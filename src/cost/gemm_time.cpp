#include "cost/gemm_time.h"

#include <algorithm>
#include <cmath>
#include <initializer_list>

#include "support/integer.h"

namespace tw {
namespace {

double real(int64_t n) { return static_cast<double>(n); }

double factor_if(bool condition, double factor) { return condition ? factor : 1; }

double norm(std::initializer_list<double> terms, double order) {
  double total = 0;
  for (const double term : terms) total += std::pow(term, order);
  return std::pow(total, 1 / order);
}

/// How tiles, in whole clusters, cover one axis of the result.
struct Cover {
  Cover(int64_t extent, int64_t tile, int64_t cluster)
      : tiles(round_up(ceil_div(extent, tile), cluster)),
        outside(real(std::min(tiles * tile - extent, tile)) / real(tiles)) {}

  int64_t tiles;
  double outside;  ///< The rows or columns past the end, for each tile.
};

/// Clusters of more than two do not fill the chip's GPCs.
int64_t usable_sms(const GemmTiling& tiling, const GpuTarget& target) {
  return target.typical_sms - (tiling.splits > 2 ? target.typical_sms / 7 : 0);
}

int64_t blocks_per_sm(const GemmTiling& tiling, int64_t element_bytes, const GpuTarget& target) {
  constexpr int64_t kBesideStages = 2 << 10;
  const int64_t stages = element_bytes * tiling.stages * (tiling.m + tiling.n) * tiling.k;
  return std::max<int64_t>(target.shared_bytes_per_sm / (stages + kBesideStages), 1);
}

}  // namespace

double gemm_time(const GemmShape& shape, const GemmTiling& tiling, const GpuTarget& target,
                 const GemmCosts& costs) {
  if (std::min({shape.batch, shape.m, shape.n}) == 0) return costs.launch;
  const Cover down(shape.m, tiling.m, tiling.cluster_m);
  const Cover across(shape.n, tiling.n, tiling.cluster_n);
  const int64_t shares = int64_t{tiling.splits} * tiling.parts;
  const double all_blocks =
      real(shape.batch) * real(down.tiles) * real(across.tiles) * real(shares);
  const double sms = real(usable_sms(tiling, target));
  const double resident = sms * real(blocks_per_sm(tiling, shape.element_bytes, target));

  // What one block moves, in bytes.
  const double m = real(tiling.m), n = real(tiling.n);
  const double iterations = real(ceil_div(ceil_div(shape.k, tiling.k), shares));
  const double line = iterations * real(tiling.k * shape.element_bytes);
  const double asked_of_a = line * m / real(tiling.cluster_n),
               asked_of_b = line * n / real(tiling.cluster_m);
  constexpr double kResultBytes = 2;
  const double operands =
      (real(shape.m) / real(shape.a.repeats) + real(shape.n) / real(shape.b.repeats)) *
      real(shape.k) * real(shape.element_bytes);
  const double results = real(shape.batch) * real(shape.m) * real(shape.n);

  // What that costs its SM, and the chip.
  const bool multicasts = tiling.cluster_m * tiling.cluster_n > 1, is_split = tiling.splits > 1;
  const bool is_turned = tiling.m % 64 != 0;
  const auto straddle = [&](const GemmOperand& operand) {
    return operand.alignment >= 128  ? 0
           : operand.alignment >= 32 ? costs.straddle_32
                                     : costs.straddle_16;
  };
  const double straddling = asked_of_a * straddle(shape.a) + asked_of_b * straddle(shape.b);
  const double latency = costs.latency * factor_if(multicasts, costs.pair_latency) /
                         real(std::max(tiling.stages - 1, 1));
  const double l2 =
      ((asked_of_a + asked_of_b) * costs.l2_read +
       line * (down.outside + across.outside) * costs.l2_outside + straddling * costs.l2_straddle) *
      factor_if(is_split, costs.split_l2);
  const double memory = (real(shape.batch) * operands + results * kResultBytes * costs.written) *
                        costs.memory / all_blocks;
  // Each instruction reads 64 lines of one operand, and the whole tile of the other.
  const double shared = line * (m + n + m * n / 64 + (is_turned ? n : m)) * costs.shared *
                        factor_if(is_turned, costs.turned_shared);
  const double products = line * m * n * factor_if(is_turned, costs.turned_mma);
  const double store = m * n * costs.store * factor_if(tiling.n % 64 != 0, costs.ragged_line) *
                       factor_if(shape.n % 16 != 0, costs.ragged_row) *
                       factor_if(is_turned, costs.turned_store);
  const double exchange = is_split ? costs.split_k + m * n * costs.exchange : 0;

  // Blocks on one SM share its units, but hide each other's latency.
  const auto time_of = [&](double blocks) {
    const double waves = std::ceil(blocks / sms), rounds = std::ceil(blocks / resident);
    const double main_loop = norm(
        {products * (waves * costs.mma + blocks * costs.power), waves * shared, waves * straddling,
         rounds * iterations * (costs.iteration + latency), blocks * l2, blocks * memory},
        costs.norm);
    return main_loop * factor_if(multicasts, costs.in_step) + waves * store + rounds * exchange;
  };
  // A thin last round meets other limits than the full ones.
  const double tail = std::fmod(all_blocks, resident);
  double rounds = time_of(all_blocks - tail) + time_of(tail);
  // Stream-K evens the last round out, where the host finds that enough SMs would be idle.
  const double idle = std::ceil(all_blocks / sms) * sms - all_blocks;
  if (!is_split && m * n >= kLeastIntensityToStream * (m + n) && all_blocks > resident &&
      (idle - std::floor(sms * kLinesLost / n)) * line >= sms * kHandoverBytes)
    rounds = time_of(resident) * all_blocks / resident + costs.handover;

  const double start = costs.launch + (multicasts ? costs.cluster : 0) +
                       (m + n) * real(tiling.k * shape.element_bytes) * costs.fill;
  const double adding = costs.add_up + real(tiling.parts) * (costs.part + results * costs.partial);
  return start + rounds + (tiling.parts > 1 ? adding : 0);
}

}  // namespace tw
