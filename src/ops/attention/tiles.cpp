#include "ops/attention/tiles.h"

#include <algorithm>

#include "support/integer.h"

namespace tilewright::ops {
namespace {

using tw::ceil_div;

/// Tiles for heads up to two sizes, and how fast their main loop runs on an H100, among those.
struct Candidate {
  int size, value_size;
  AttentionTiles tiles;
  double speed;
};

// Heads are padded to 64 bytes, as narrower panels would take TMA too many loads.
constexpr Candidate kHopper[] = {
    {64, 64, {192, 128, 2, 384, 32}, 1.0},   {64, 64, {256, 64, 3, 512, 32}, 0.91},
    {64, 64, {128, 128, 3, 256, 32}, 0.8},   {64, 64, {64, 128, 2, 128, 32}, 0.6},
    {96, 96, {192, 96, 3, 384, 32}, 1.0},    {96, 96, {128, 128, 2, 256, 32}, 0.94},
    {96, 96, {64, 96, 2, 128, 32}, 0.65},    {192, 128, {128, 128, 2, 256, 32}, 1.0},
    {192, 128, {128, 64, 3, 256, 32}, 0.85}, {192, 128, {64, 128, 2, 128, 32}, 0.7},
    {256, 256, {128, 80, 2, 256, 32}, 1.0},  {256, 256, {128, 64, 2, 256, 32}, 0.97},
    {256, 256, {64, 64, 2, 128, 32}, 0.7},   {256, 256, {64, 32, 2, 128, 32}, 0.4},
};

constexpr Candidate kHopperIn8Bits[] = {
    {128, 128, {192, 128, 3, 384, 32}, 1.0}, {128, 128, {128, 128, 2, 256, 32}, 0.85},
    {128, 128, {64, 128, 2, 128, 32}, 0.6},  {256, 256, {128, 128, 2, 256, 32}, 1.0},
    {256, 256, {64, 128, 2, 128, 32}, 0.6},
};

constexpr double kStepsToStart = 0.7;

int widest(const Workload& work) { return std::max(work.size, work.value_size); }

bool fits(const Processor& processor, const Workload& work, const AttentionTiles& t) {
  const int64_t size = tw::round_up(work.size, t.unit);
  const int64_t value_size = tw::round_up(work.value_size, t.unit);
  const int64_t stage =
      (size + value_size) * work.stored_bytes + int64_t{t.queries} * work.box_bytes;
  const int64_t widened = work.widens ? 2 * (size + value_size) : 0;
  return t.queries * size * work.element_bytes + t.keys * (t.stages * stage + widened) + 4096 <=
         processor.gpu->shared_bytes_per_block;
}

/// These tiles, or smaller ones if there is no room for so many bytes for each query and key.
/// The compiler gives up stages by itself.
AttentionTiles fitted(const Processor& processor, const Workload& work, AttentionTiles t,
                      int64_t of_query, int64_t of_key) {
  constexpr int kOfScore = 8, kSlack = 1024;
  const auto held = [&] {
    return t.queries * of_query + t.keys * (of_key + t.queries * (kOfScore + work.box_bytes));
  };
  while (held() + kSlack > processor.gpu.value().shared_bytes_per_block)
    (t.queries > t.keys ? t.queries : t.keys) /= 2;
  return t;
}

/// An 8-bit row is held twice, the second time in 16 bits.
AttentionTiles fitted_forward(const Processor& processor, const Workload& work,
                              const AttentionTiles& t) {
  const int64_t size = tw::round_up(work.size, t.unit);
  const int64_t both = size + tw::round_up(work.value_size, t.unit);
  return fitted(processor, work, t, size * (work.element_bytes == 1 ? 3 : work.element_bytes),
                both * (work.widens ? 3 : work.stored_bytes));
}

AttentionTiles fitted_backward(const Processor& processor, const Workload& work,
                               const AttentionTiles& t) {
  const int64_t both = tw::round_up(work.size, t.unit) + tw::round_up(work.value_size, t.unit);
  return fitted(processor, work, t, both * work.element_bytes, both * work.element_bytes);
}

AttentionTiles hopper_tiles(const Processor& processor, const Workload& work) {
  const std::span<const Candidate> all = work.element_bytes == 1 && !work.widens
                                             ? std::span<const Candidate>(kHopperIn8Bits)
                                             : kHopper;
  const int size = std::ranges::find_if(all, [&](const Candidate& c) {
                     return work.size <= c.size && work.value_size <= c.value_size;
                   })->size;
  std::vector<Candidate> usable;
  for (const Candidate& c : all) {
    // The order of a row's sums follows from the tile of keys.
    const bool is_fixed = processor.is_batch_invariant && !usable.empty();
    if (work.burden == Burden::Heavy && c.tiles.threads > 256) continue;
    if (c.size == size && fits(processor, work, c.tiles) &&
        (!is_fixed || c.tiles.keys == usable.front().tiles.keys))
      usable.push_back(c);
  }
  if (usable.empty()) return {64, 32, 1, 128, 32};

  const auto cost = [&](const Candidate& c) {
    const auto [m, n] = std::pair(c.tiles.queries, c.tiles.keys);
    const int64_t count = work.heads * ceil_div(work.queries, m);
    const auto longest = static_cast<double>(ceil_div(work.keys, n));
    // Under a mask the tile scheduler is dynamic, and the longest tile may be all that counts.
    const double seen = std::max(static_cast<double>(2 * work.keys - work.queries + m) / 2, 0.0);
    const double steps =
        work.is_masked
            ? std::max(static_cast<double>(count) * (seen / n + kStepsToStart) / processor.units,
                       longest)
            : static_cast<double>(ceil_div(count, processor.units)) * (longest + kStepsToStart);
    return steps * m * n / c.speed;
  };
  AttentionTiles best = std::ranges::min(usable, {}, cost).tiles;
  // Pairs gain 3% where the tensor cores set the pace, which an idle block must not cost.
  const int64_t count = ceil_div(work.queries, best.queries);
  best.is_paired = !work.is_masked && work.box_bytes == 0 && best.threads == 256 && size > 96 &&
                   count >= (count % 2 == 0 ? 8 : 64) && work.heads * count >= processor.units;
  return best;
}

/// Tall blocks pack the keys and values less often, but waste more at the edge of a mask.
AttentionTiles cpu_tiles(const Processor& processor, const Workload& work) {
  const double lanes = processor.cpu.vector_bytes / 4.0;
  const auto keys = static_cast<double>(work.keys), queries = static_cast<double>(work.queries);
  const auto cycles = [&](int m) {
    const double seen = work.is_masked ? std::max(keys - queries / 2, keys / 2) + m / 2.0 : keys;
    // A few rows read in place.
    const double block = seen * widest(work) * (m / lanes + (m <= 8 ? 1 : 2));
    const double straggling =
        processor.units > 1 ? std::max(std::min(block / 2, 300'000.0), block / 20) : 0;
    const int64_t waves = ceil_div(work.heads * ceil_div(work.queries, m), processor.units);
    return static_cast<double>(waves) * (block + 3000) + straggling;
  };
  // Whole register blocks need the fewest micro-kernels.
  const int m = std::ranges::min(std::array{1, 4, 12, 24, 60, 84, 132, 204, 264}, {}, cycles);
  // The order of a row's sums follows from the tile of keys.
  if (processor.is_batch_invariant) return {m, 128};
  if (m <= 8) return {m, 32};  // In decoding there are more at each step.
  if (work.keys > 512) return {m, 128};
  return {m, std::ranges::min(std::array{128, 64, 96, 208}, {},
                              [&](int n) { return ceil_div(work.keys, n) * (n + 16); })};
}

}  // namespace

thread_local std::optional<AttentionTiles> overruling_attention_tiles;

AttentionTiles forward_tiles(const Processor& processor, const Workload& work) {
  if (overruling_attention_tiles) return *overruling_attention_tiles;
  if (!processor.gpu) return cpu_tiles(processor, work);
  if (work.element_bytes == 4) return fitted_forward(processor, work, {32, 32});
  if (processor.has_wgmma()) return hopper_tiles(processor, work);
  const int size = widest(work);
  return fitted_forward(processor, work,
                        {work.queries > 64 && size <= 64 ? 128 : 64, size <= 128 ? 64 : 32, 2, 128,
                         work.element_bytes == 1 ? 32 : 16});
}

AttentionTiles backward_tiles(const Processor& processor, const Workload& work) {
  if (overruling_attention_tiles) return *overruling_attention_tiles;
  if (!processor.gpu) return {64, 64};
  if (work.element_bytes == 4) return fitted_backward(processor, work, {16, 16});
  const int size = widest(work);
  if (processor.has_wgmma()) {
    const bool has_boxes = work.box_bytes > 0;
    if (work.size + work.value_size > 320)
      return {64, 64, has_boxes && size > 192 ? 1 : 2, 256, 64};
    if (size > 128) return {has_boxes ? 32 : 48, 128, 2, 256, 32};
    if (size <= 80 && work.burden == Burden::None) return {128, 128, 2, 256};
    return size <= 64 && !has_boxes ? AttentionTiles{128, 128, 2, 256, 32}
                                    : AttentionTiles{64, 128, has_boxes ? 2 : 3, 256, 32};
  }
  if (size <= 64) return {32, 64, 2};
  if (size <= 128 && processor.gpu->shared_bytes_per_block > 128 << 10) return {32, 128, 2, 256};
  return fitted_backward(processor, work,
                         size <= 128 ? AttentionTiles{16, 64, 2} : AttentionTiles{16, 64, 1, 256});
}

bool needs_two_passes(const Processor& processor, const Workload& work) {
  return processor.has_wgmma() && work.element_bytes == 2 && widest(work) > 128;
}

AttentionTiles query_gradient_tiles(const Processor& processor, const Workload& work) {
  if (!processor.gpu) return {64, 64};
  if (work.element_bytes == 4) return fitted_backward(processor, work, {16, 16});
  if (!processor.has_wgmma()) {
    const bool is_narrow = widest(work) <= 128;
    return fitted_backward(processor, work, {64, is_narrow ? 32 : 16, is_narrow ? 2 : 1});
  }
  return {128, work.size + work.value_size <= 320 && work.box_bytes <= 2 ? 64 : 32, 2, 256, 32};
}

int64_t parts_of_group(const Processor& processor, const Workload& work,
                       const AttentionTiles& tiles) {
  // Loading keys and storing their gradients; and the same for sums that are read again.
  constexpr double kStepsAround = 2, kStepsAroundPart = 6;
  if (processor.is_batch_invariant || work.heads == 0) return 1;
  const auto time = [&](int64_t parts) {
    const int64_t blocks = work.heads / work.group * parts * ceil_div(work.keys, tiles.keys);
    const int64_t heads = work.group / parts;
    const auto longest = static_cast<double>(heads * ceil_div(work.queries, tiles.queries));
    const double around = parts > 1 ? kStepsAroundPart : kStepsAround;
    if (!work.is_masked)
      return static_cast<double>(ceil_div(blocks, processor.units)) * (longest + around);
    const double mean = static_cast<double>(blocks) * (longest / 2 + around) / processor.units;
    return std::max(mean + longest / 8, longest + around);
  };
  int64_t best = 1;
  for (int64_t parts = 2; parts <= work.group; ++parts) {
    if (work.group % parts == 0 && time(parts) < time(best)) best = parts;
  }
  return best;
}

}  // namespace tilewright::ops
