#include "cost/cpu_gemm.h"

#include <algorithm>
#include <bit>
#include <cstdlib>
#include <fstream>
#include <numeric>
#include <string>
#include <utility>
#include <vector>

#include "support/integer.h"

namespace tw {
namespace {

/// Where the classes of rows end. Greater ones end at the powers of two.
constexpr int kRowClasses[] = {1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 40, 48, 50, 64, 80, 96, 112, 128};
constexpr int kMostFew = 48;        ///< So many rows are one tile.
constexpr int kMostDotted = 8;      ///< So many rows meet a transposed operand in place.
constexpr int kMostForVectors = 2;  ///< So few rows never repay packing.
constexpr int kMostSums = 1 << 20;  ///< In a block.

/// Of steps that must suit any number of rows. A transposed B has runs of memory only that long, so
/// it gets twice as much.
constexpr int kFixedDepth = 128;

/// Cycles for each element that is: read from a long run; packed from afar; copied into a strip;
/// added to the accumulator; and stored across the rows of the result.
constexpr double kRead = 0.5, kPack = 1, kCopy = 1, kUpdate = 0.3, kScatter = 1.5;
constexpr double kUnforeseen = 1.5;  ///< More for a block's first panel, which nothing prefetches.
constexpr double kStart = 3000;      ///< Of a block, until memory is streaming.
constexpr double kWaking = 300'000;  ///< Of a thread.

/// Cycles with a multiplier, which is so fast that what else a block does matters more.
struct Rates {
  /// For each byte along K: of a sum; and of a row, when that comes from afar, is copied into a
  /// strip, is packed, and is packed across its lines.
  double multiply, read, copy, interleave, transpose;
  double run;                                 ///< For each run of memory that is read.
  double update, far_update, store, scatter;  ///< For each sum.
  double straggling;  ///< The part of a block's time by which the last one may end late.
};
constexpr Rates kDotRates{1.0 / 64, 0.03, 0.06, 0.1, 0.2, 10, 0.2, 0.3, 0.4, 1.5, 0.05};
constexpr Rates kTileRates{1.0 / 450, 0.25, 0.06, 0.08, 0.15, 40, 0.3, 1, 0.6, 2, 0.6};

double as_double(int64_t n) { return static_cast<double>(n); }
int64_t power_above(int64_t n) { return static_cast<int64_t>(std::bit_ceil<uint64_t>(n)); }

/// Counted in float32 elements.
struct Caches {
  int near;   ///< What can stay in the second level while others pass through.
  int panel;  ///< What can stay in any that keeps up with the multipliers, as AMD's third does.

  static Caches read() {
    int kib = 512;
    std::ifstream("/sys/devices/system/cpu/cpu0/cache/index2/size") >> kib;
    // Two threads may share a core, so no more than half of a large cache is counted on.
    const int near = std::clamp(kib, 256, 1024) * 1024 / 2 / 4;
    std::string info(1024, ' ');
    std::ifstream("/proc/cpuinfo").read(info.data(), std::ssize(info));
    return {near, info.find("AuthenticAMD") != std::string::npos ? 1 << 19 : near};
  }
};

/// Multiples of `unit`, eight in each octave, up to `most` or the first that holds `size`.
std::vector<int> classes(int unit, int64_t size, int most) {
  std::vector<int> all{unit};
  for (int n = 2; n * unit <= most && all.back() < size;
       n += std::max(static_cast<int>(power_above(n + 1) / 16), 1))
    all.push_back(n * unit);
  return all;
}

/// The steps through K that waste least, if each costs as much as so many more elements.
int depth_for(int64_t k, int unit, int most, double step_cost) {
  return std::ranges::min(classes(unit, k, most), {}, [&](int depth) {
    return as_double(ceil_div(k, depth)) * (depth + step_cost);
  });
}

class Planner {
 public:
  Planner(const CpuTarget& target, Multiplier multiplier, const CpuGemm& gemm, int threads,
          bool keeps_order)
      : multiplier_(multiplier),
        b_transposed_(gemm.b_transposed),
        run_(gemm.run),
        keeps_order_(keeps_order),
        lanes_(target.vector_bytes / 4),
        block_rows_(target.vector_registers >= 32 ? 12 : 6),
        threads_(threads) {}

  /// Whole rows of B if they are not too long, so that a block reads one run of memory.
  GemmTiling dots(const GemmShape& s) const {
    const int64_t fewest = ceil_div(s.k, 65536 / power_above(std::max<int64_t>(s.m, 4)));
    int64_t steps = fewest;
    while (steps <= 4 * fewest && s.k % ceil_div(s.k, steps) != 0) ++steps;
    if (steps > 4 * fewest) steps = fewest;
    const int n = std::ranges::min(classes(16, 128, 128), {}, [&](int columns) {
      const double reading = as_double(columns * s.k) * kRead;
      const double edge = s.n % columns != 0 ? 3 * reading : 0;  // It is copied.
      return makespan(s.batch * ceil_div(s.n, columns), reading) + edge;
    });
    return {static_cast<int>(s.m), n, static_cast<int>(ceil_div(s.k, steps))};
  }

  /// A few rows meet one register block of a transposed B, which is turned as it is read.
  GemmTiling squares(const GemmShape& s) const {
    return {static_cast<int>(s.m), 2 * lanes_, fixed_depth(s)};
  }

  /// Blocks are wide, since each row of B that they read is a run of memory of its own.
  GemmTiling few_rows(const GemmShape& s) const {
    const int most = s.m <= 6 ? 4096 : 2048;
    std::vector<int> widths = classes(32, s.n, most);
    for (int n = 32; n <= most; n += 16) {
      if (s.n % n == 0) widths.push_back(n);
    }
    const int n = std::ranges::min(widths, {}, [&](int columns) {
      const double each_row = columns * (kRead + as_double(s.m) / (2 * lanes_)) + 400;
      return makespan(s.batch * ceil_div(s.n, columns), as_double(s.k) * each_row);
    });
    return {static_cast<int>(s.m), n, depth_for(s.k, 32, 256, 4)};
  }

  Strips strips(const GemmShape& s, bool a_transposed, bool may_swap) const {
    std::vector<Strips> all;
    for (const bool swapped : {false, true}) {
      if (swapped && !may_swap) break;
      const int rows = strip_rows(swapped ? s.n : s.m, a_transposed && !swapped);
      for (const int n : classes(lanes_, swapped ? s.m : s.n, 1024)) {
        for (const int k : depths(s, n))
          all.push_back({rows, n, k, kMostSums / (n * rows), swapped});
      }
    }
    return std::ranges::min(all, {}, [&](const Strips& tiles) { return best_height(s, tiles); });
  }

  /// The sizes of Panels. They compile nothing, and so are for the shape itself and not its class.
  Strips panels(const GemmShape& s, const Panels& block) const {
    std::vector<Strips> all;
    const int unit = std::lcm(unit_of_depth(16), Panels::kTerms);
    for (const int n : classes(block.columns, s.n, block.most * block.columns)) {
      for (const int deepest : {Panels::kMostDepth, 256, 128}) {
        const int most = std::max(std::min(caches_.near / n, deepest) / unit, 1) * unit;
        const auto k = static_cast<int>(round_up(ceil_div(s.k, ceil_div(s.k, most)), unit));
        all.push_back({block.rows, n, k, Panels::kMostSums / (n * block.rows), false});
      }
    }
    return std::ranges::min(all, {}, [&](const Strips& tiles) { return best_height(s, tiles); });
  }

  /// The least cycles with these tiles, and how many strips a block then has.
  std::pair<double, int64_t> best_height(const GemmShape& s, const Strips& tiles) const {
    const int64_t rows = tiles.swapped ? s.n : s.m, columns = tiles.swapped ? s.m : s.n;
    const int64_t strips = ceil_div(rows, tiles.rows), fewest = ceil_div(strips, tiles.most);
    const auto in_bands = [&](int64_t bands) {
      const int64_t height = ceil_div(strips, bands);
      const int64_t blocks = s.batch * ceil_div(columns, tiles.columns) * ceil_div(strips, height);
      const double cycles =
          widens() ? widening_block(s, tiles, height) : multiplying_block(s, tiles, height);
      return std::pair(makespan(blocks, cycles), height);
    };
    auto best = in_bands(fewest);
    for (int more = 1; more < 2 * threads_; ++more) best = std::min(best, in_bands(fewest + more));
    return best;
  }

 private:
  bool widens() const { return multiplier_ == Multiplier::Widening; }
  const Rates& rates() const { return multiplier_ == Multiplier::Tiles ? kTileRates : kDotRates; }

  /// A strip that lies across cache lines takes whole ones.
  int strip_rows(int64_t rows, bool is_transposed) const {
    if (multiplier_ == Multiplier::Tiles) return rows <= 16 ? 16 : 32;
    if (is_transposed) return 48;
    if (rows <= kMostDotted) return static_cast<int>(rows);
    if (rows > std::ranges::max(kRowClasses)) return block_rows_;
    if (widens()) return static_cast<int>(ceil_div(rows, ceil_div(rows, block_rows_)));
    return rows <= kMostFew ? static_cast<int>(rows) : 8;
  }

  int unit_of_depth(int usual) const { return run_ > 0 ? run_ : usual; }

  int fixed_depth(const GemmShape& s) const {
    return depth_for(s.k, unit_of_depth(32), b_transposed_ ? 2 * kFixedDepth : kFixedDepth, 32);
  }

  std::vector<int> depths(const GemmShape& s, int columns) const {
    if (keeps_order_) return {fixed_depth(s)};
    if (widens()) {
      const auto depth = [&](int room) {
        return depth_for(s.k, unit_of_depth(16), std::min(room / columns, 1024),
                         kUpdate * 2 * lanes_);
      };
      return {depth(caches_.near), depth(caches_.panel)};
    }
    // A strip stays in the first-level cache. So does the panel that only a few rows meet.
    const int strip = multiplier_ == Multiplier::Tiles ? 1024 : 2048;
    const int panel = !b_transposed_ && s.m <= kMostFew ? 64 << 10 : 4 * caches_.near;
    const int bytes = static_cast<int>(s.element_bytes);
    return {depth_for(s.k, unit_of_depth(64 / bytes), std::min(panel / columns, strip) / bytes,
                      rates().update / rates().multiply / bytes)};
  }

  /// The cycles of a block of so many strips.
  double widening_block(const GemmShape& s, const Strips& tiles, int64_t height) const {
    const int64_t rows = tiles.swapped ? s.n : s.m;
    const double n = tiles.columns, k = tiles.depth, steps = as_double(ceil_div(s.k, tiles.depth));
    const bool is_far = n * k > caches_.near;
    // A panel of one vector has too few accumulators to keep the multipliers busy.
    const auto [pairs, rest] = std::div(tiles.columns, 2 * lanes_);
    const double panels = pairs + (rest != 0 ? 0.75 : 0);
    const double copying = as_double(rows) * as_double(s.k) > 2 * caches_.near ? kCopy : kCopy / 4;
    const double each_step = k * panels * (is_far ? 1.01 : 1) + k * copying + n * kUpdate;
    const double each_strip = tiles.rows * (steps * each_step + (tiles.swapped ? n * kScatter : 0));
    const double packing = k * n * (steps * kPack * (is_far ? 1.5 : 1) + kUnforeseen);
    return packing + as_double(height) * each_strip;
  }

  double multiplying_block(const GemmShape& s, const Strips& tiles, int64_t height) const {
    const Rates& rate = rates();
    const double rows = as_double(height * tiles.rows), n = tiles.columns, sums = rows * n;
    const double k = as_double(tiles.depth * s.element_bytes),
                 steps = as_double(ceil_div(s.k, tiles.depth));
    const double packing =
        n * k * (rate.read + (b_transposed_ ? rate.transpose : rate.interleave)) +
        (b_transposed_ ? n : tiles.depth) * rate.run;
    const double passing = rows * (k * (rate.read + rate.copy) + rate.run);
    const double update = steps > 1 && sums > caches_.near ? rate.far_update : rate.update;
    return steps * (packing + passing + sums * (k * rate.multiply + update)) +
           sums * (tiles.swapped ? rate.scatter : rate.store);
  }

  /// Threads differ in when they start and how fast they go, so small blocks end more evenly.
  double makespan(int64_t blocks, double cycles) const {
    const double straggling =
        threads_ > 1 ? std::max(std::min(cycles / 2, kWaking), cycles * rates().straggling) : 0;
    return as_double(ceil_div(blocks, threads_)) * (cycles + kStart) + straggling;
  }

  static const Caches& caches() {
    static const Caches kOwn = Caches::read();
    return kOwn;
  }

  Multiplier multiplier_;
  bool b_transposed_;
  int run_;
  bool keeps_order_;
  int lanes_;
  int block_rows_;  ///< Of the compiler's register block.
  int threads_;
  Caches caches_ = caches();
};

}  // namespace

Multiplier best_multiplier(const CpuTarget& target, DType dtype) {
  return dtype == DType::I8     ? target.int8
         : dtype == DType::BF16 ? target.bfloat16
                                : Multiplier::Widening;
}

/// A few rows of bfloat16 are widened as fast as they come from memory, and need no packing then.
Multiplier best_multiplier(const CpuTarget& target, DType dtype, int64_t rows, bool b_transposed) {
  const Multiplier packed = best_multiplier(target, dtype);
  const int most = packed == Multiplier::Dots && b_transposed ? kMostDotted : kMostForVectors;
  if (rows > most) return packed;
  return dtype == DType::I8 ? std::min(packed, Multiplier::Dots) : Multiplier::Widening;
}

CpuGemmPlan plan_cpu_gemm(const CpuGemm& gemm, const CpuTarget& target, int threads,
                          bool has_fixed_order) {
  const auto& [shape, dtype, a_transposed, b_transposed, run] = gemm;
  const bool keeps_order = has_fixed_order && is_float(dtype);
  GemmShape own = shape;
  for (int64_t* size : {&own.batch, &own.m, &own.n, &own.k}) *size = std::max<int64_t>(*size, 1);
  // The tiles are those for the greatest numbers of matrices and of rows in their classes.
  GemmShape largest = own;
  const int* end = std::ranges::lower_bound(kRowClasses, own.m);
  const bool is_short = end != std::end(kRowClasses);
  largest.m = is_short ? *end : std::min<int64_t>(power_above(own.m), 4096);
  largest.batch = std::min(power_above(own.batch), int64_t{4} * threads);

  const Multiplier multiplier = keeps_order || a_transposed
                                    ? best_multiplier(target, dtype)
                                    : best_multiplier(target, dtype, largest.m, b_transposed);
  const Planner planner(target, multiplier, gemm, threads, keeps_order);
  if (keeps_order && b_transposed && !a_transposed && largest.m <= kMostDotted)
    return {planner.squares(largest)};
  const bool takes_bytes = multiplier == Multiplier::Dots && dtype == DType::I8 && b_transposed;
  const bool reads_in_place = (multiplier == Multiplier::Widening || takes_bytes) && !keeps_order;
  if (reads_in_place && !a_transposed && largest.m <= (b_transposed ? kMostDotted : kMostFew))
    return {b_transposed ? planner.dots(largest) : planner.few_rows(largest)};
  const Strips tiles = planner.strips(largest, a_transposed, b_transposed && is_short && run == 0);
  if (tiles.swapped || multiplier != Multiplier::Widening || !is_float(dtype) || a_transposed ||
      keeps_order)
    return {tiles, planner.best_height(own, tiles).second};
  const int lanes = target.vector_bytes / 4;
  const Panels block = own.n <= lanes
                           ? Panels{tiles.rows, lanes, 1}
                           : Panels{tiles.rows, 2 * lanes, Panels::kMostColumns / (2 * lanes)};
  const Strips sizes = planner.panels(own, block);
  return {block, planner.best_height(own, sizes).second, sizes.columns / block.columns,
          sizes.depth / Panels::kTerms};
}

}  // namespace tw
