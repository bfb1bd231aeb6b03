#include "cost/cpu_gemm.h"

#include <algorithm>
#include <bit>
#include <cstdlib>
#include <fstream>

#include "support/integer.h"

namespace tw {
namespace {

/// Where the classes of rows end. Greater ones end at the powers of two.
constexpr int kRowClasses[] = {1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 40, 48, 64, 80, 96, 112, 128};
constexpr int kMostFew = 48;        ///< So many rows are one tile.
constexpr int kMostDotted = 8;      ///< So many rows meet a transposed operand in place.
constexpr int kMostSums = 1 << 20;  ///< In a block.

/// Cycles for each element that is: read from a long run; packed from afar; copied into a strip;
/// added to the accumulator; and stored across the rows of the result.
constexpr double kRead = 0.5, kPack = 2, kCopy = 1, kUpdate = 0.3, kScatter = 1.5;
constexpr double kStart = 3000;      ///< Of a block, until memory is streaming.
constexpr double kWaking = 300'000;  ///< Of a thread.

double real(int64_t n) { return static_cast<double>(n); }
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
  std::vector<int> all;
  for (int n = unit; n <= most && (all.empty() || all.back() < size);
       n += std::max(static_cast<int>(power_above(n + 1) / 16), unit))
    all.push_back(n);
  return all;
}

/// The steps through K that waste least, if each costs as much as so many more elements.
int depth_for(int64_t k, int unit, int most, double step_cost) {
  return std::ranges::min(classes(unit, k, most), {}, [&](int depth) {
    return real(ceil_div(k, depth)) * (depth + step_cost);
  });
}

class Planner {
 public:
  Planner(const CpuTarget& target, int threads)
      : lanes_(target.vector_bytes / 4),
        block_rows_(target.vector_registers >= 32 ? 12 : 6),
        threads_(threads) {}

  /// Whole rows of B if they are not too long, so that a block reads one run of memory.
  GemmTiling dots(const GemmShape& s) const {
    const int64_t fewest = ceil_div(s.k, 65536 / power_above(std::max<int64_t>(s.m, 4)));
    int64_t steps = fewest;
    while (steps <= 4 * fewest && s.k % ceil_div(s.k, steps) != 0) ++steps;
    if (steps > 4 * fewest) steps = fewest;
    const int n = std::ranges::min(classes(16, 128, 128), {}, [&](int columns) {
      const double reading = real(columns * s.k) * kRead;
      const double edge = s.n % columns != 0 ? 3 * reading : 0;  // It is copied.
      return makespan(s.batch * ceil_div(s.n, columns), reading) + edge;
    });
    return {static_cast<int>(s.m), n, static_cast<int>(ceil_div(s.k, steps))};
  }

  /// Blocks are wide, since each row of B that they read is a run of memory of its own.
  GemmTiling few_rows(const GemmShape& s) const {
    const int most = s.m <= 6 ? 4096 : 2048;
    std::vector<int> widths = classes(32, s.n, most);
    for (int n = 32; n <= most; n += 16) {
      if (s.n % n == 0) widths.push_back(n);
    }
    const int n = std::ranges::min(widths, {}, [&](int columns) {
      const double each_row = columns * (kRead + real(s.m) / (2 * lanes_)) + 400;
      return makespan(s.batch * ceil_div(s.n, columns), real(s.k) * each_row);
    });
    return {static_cast<int>(s.m), n, depth_for(s.k, 32, 256, 4)};
  }

  Strips strips(const GemmShape& s, bool a_transposed, bool may_swap) const {
    std::vector<Strips> all;
    for (const bool swapped : {false, true}) {
      if (swapped && !may_swap) break;
      // A strip that lies across cache lines takes whole ones.
      const int rows = a_transposed && !swapped ? 48 : block_rows_;
      for (const int n : classes(lanes_, swapped ? s.m : s.n, 1024)) {
        for (const int room : {caches_.near, caches_.panel}) {
          const int k = depth_for(s.k, 16, std::min(room / n, 1024), kUpdate * 2 * lanes_);
          all.push_back({rows, n, k, kMostSums / (n * rows), swapped});
        }
      }
    }
    return std::ranges::min(all, {}, [&](const Strips& tiles) { return best_height(s, tiles); });
  }

  /// The least cycles with these tiles, and how many strips a block then has.
  std::pair<double, int64_t> best_height(const GemmShape& s, const Strips& tiles) const {
    const int64_t rows = tiles.swapped ? s.n : s.m, columns = tiles.swapped ? s.m : s.n;
    const double n = tiles.columns, k = tiles.depth, steps = real(ceil_div(s.k, tiles.depth));
    const bool is_far = n * k > caches_.near;
    // A panel of one vector has too few accumulators to keep the multipliers busy.
    const auto [pairs, rest] = std::div(tiles.columns, 2 * lanes_);
    const double panels = pairs + (rest != 0 ? 0.75 : 0);
    const double copying = real(rows) * real(s.k) > 2 * caches_.near ? kCopy : kCopy / 4;
    const double each_step = k * panels * (is_far ? 1.01 : 1) + k * copying + n * kUpdate;
    const double each_strip = tiles.rows * (steps * each_step + (tiles.swapped ? n * kScatter : 0));
    const double packing = steps * k * n * kPack * (is_far ? 1.5 : 1);

    const int64_t strips = ceil_div(rows, tiles.rows), fewest = ceil_div(strips, tiles.most);
    const auto in_bands = [&](int64_t bands) {
      const int64_t height = ceil_div(strips, bands);
      const int64_t blocks = s.batch * ceil_div(columns, tiles.columns) * ceil_div(strips, height);
      return std::pair(makespan(blocks, packing + real(height) * each_strip), height);
    };
    auto best = in_bands(fewest);
    for (int more = 1; more < 2 * threads_; ++more) best = std::min(best, in_bands(fewest + more));
    return best;
  }

 private:
  /// Threads differ in when they start and how fast they go, so small blocks end more evenly.
  double makespan(int64_t blocks, double cycles) const {
    const double straggling =
        threads_ > 1 ? std::max(std::min(cycles / 2, kWaking), cycles / 20) : 0;
    return real(ceil_div(blocks, threads_)) * (cycles + kStart) + straggling;
  }

  static const Caches& caches() {
    static const Caches kOwn = Caches::read();
    return kOwn;
  }

  int lanes_;
  int block_rows_;  ///< Of the compiler's register block.
  int threads_;
  Caches caches_ = caches();
};

}  // namespace

CpuGemmPlan plan_cpu_gemm(const GemmShape& shape, bool a_transposed, bool b_transposed,
                          const CpuTarget& target, int threads) {
  GemmShape own = shape;
  for (int64_t* size : {&own.batch, &own.m, &own.n, &own.k}) *size = std::max<int64_t>(*size, 1);
  // The tiles are those for the greatest numbers of matrices and of rows in their classes.
  GemmShape largest = own;
  const int* end = std::ranges::lower_bound(kRowClasses, own.m);
  const bool is_short = end != std::end(kRowClasses);
  largest.m = is_short ? *end : std::min<int64_t>(power_above(own.m), 4096);
  largest.batch = std::min(power_above(own.batch), int64_t{4} * threads);

  const Planner planner(target, threads);
  if (!a_transposed && largest.m <= (b_transposed ? kMostDotted : kMostFew))
    return {b_transposed ? planner.dots(largest) : planner.few_rows(largest)};
  const Strips tiles = planner.strips(largest, a_transposed, b_transposed && is_short);
  return {tiles, planner.best_height(own, tiles).second};
}

}  // namespace tw
