#include "cost/gemm_time.h"

#include <algorithm>
#include <cmath>
#include <initializer_list>

#include "support/integer.h"

namespace tw {
namespace {

double real(int64_t n) { return static_cast<double>(n); }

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
  const double received = line * (m + n);
  const double asked_of_a = line * m / real(tiling.cluster_n),
               asked_of_b = line * n / real(tiling.cluster_m);
  const double asked = asked_of_a + asked_of_b;
  const double from_memory =
      real(shape.batch) *
      (real(shape.m) / real(shape.a.repeats) + real(shape.n) / real(shape.b.repeats)) *
      real(shape.k) * real(shape.element_bytes) / all_blocks;

  // What that costs its SM, and the chip.
  const auto straddle = [&](const GemmOperand& operand) {
    return operand.alignment >= 128  ? 0
           : operand.alignment >= 32 ? costs.straddle_32
                                     : costs.straddle_16;
  };
  const double straddling = asked_of_a * straddle(shape.a) + asked_of_b * straddle(shape.b);
  const double latency = iterations * costs.latency / real(std::max<int64_t>(tiling.stages - 1, 1));
  const double l2 = asked * costs.l2_read + received * costs.l2_deliver +
                    line * (down.outside + across.outside) * costs.l2_outside +
                    straddling * costs.l2_straddle;
  // Each instruction reads 64 lines of one operand, and the whole tile of the other.
  const double through_shared =
      received + line * m * n * (1.0 / 64 + 1 / (tiling.m % 64 == 0 ? n : m));
  const double store = m * n * costs.store * (tiling.n % 64 == 0 ? 1 : costs.ragged_line);

  const bool multicasts = tiling.cluster_m * tiling.cluster_n > 1;

  // Blocks on one SM share its units, but hide each other's latency.
  const auto time_of = [&](double blocks) {
    const double waves = std::ceil(blocks / sms), rounds = std::ceil(blocks / resident);
    const double main_loop = norm(
        {waves * line * m * n * costs.mma, waves * through_shared * costs.shared,
         waves * straddling, rounds * latency, blocks * l2, blocks * from_memory * costs.memory},
        costs.norm);
    // They also take turns, one storing while another multiplies.
    const double stores = rounds + (waves - rounds) * costs.hidden_store;
    return main_loop * (multicasts ? costs.in_step : 1) + stores * store +
           (tiling.splits > 1 ? rounds * costs.split_k : 0);
  };
  // A thin last round meets other limits than the full ones.
  const double tail = std::fmod(all_blocks, resident);
  const double partial_sums =
      real(tiling.parts) * real(shape.batch) * real(shape.m) * real(shape.n);
  const double adding = tiling.parts > 1 ? costs.add_up + partial_sums * costs.partial : 0;
  double rounds = time_of(all_blocks - tail) + time_of(tail);
  // Stream-K would even the last round out.
  if (tiling.splits == 1 && m * n >= kLeastIntensityToStream * (m + n) && all_blocks > resident) {
    const double even =
        time_of(resident) * (all_blocks / resident + costs.lost_in_l2 / std::max(m, n));
    rounds = std::min(rounds, even + costs.handover);
  }
  return costs.launch + adding + (multicasts ? costs.cluster : 0) + rounds;
}

}  // namespace tw
