#include "primitives/gpu/histogram.h"

#include <algorithm>
#include <bit>

#include "primitives/gpu/tile.h"
#include "support/integer.h"

namespace tw::primitives::gpu {

/// A block counts in shared memory if the bins fit. It has as many copies of each as there is room
/// for, side by side, so that lanes meet neither in a counter nor in a bank.
void add_to_counts(Program& p, const Binning& binning, const Columns& counts) {
  const Items& items = binning.items;
  const Tiling tiling =
      Tiling::of(items.types, p.tuning.histogram_threads, p.tuning.histogram_bytes);
  const auto room = static_cast<uint64_t>(p.tuning.histogram_counters / binning.most_bins);
  const int64_t copies = std::min<int64_t>(static_cast<int64_t>(std::bit_floor(room)), kLanes);
  const Expr tiles = ceil_div(items.length, tiling.size());
  const Expr blocks = min(tiles, p.tuning.histogram_blocks);

  p.kernel(blocks, tiling.threads, [&](const Expr& block) {
    const auto for_each_bin = [&](const Script::Turn& count) {
      p.loop(
          "turn", (tiles - wide(block) + blocks - 1) / blocks,
          [&](const Expr& turn) {
            const Tile tile(p, tiling, items,
                            p.let("tile", turn * blocks + wide(block)) * tiling.size(),
                            items.length);
            tile.for_each_real([&](const Tile::Slot& slot) {
              for (const Expr& bin : p.let("bin", binning.of(slot.item)))
                p.when(le(0, bin), [&] { count(bin); });
            });
          },
          LoopKind::Rolled);
    };
    if (copies == 0)
      return for_each_bin([&](const Expr& bin) { p.atomic_add(counts.buffers[0], bin, i64(1)); });

    const Columns own = p.shared_by_hand("own_counts", {DType::U32}, binning.most_bins * copies);
    p.builder.fill(View::whole(own.buffers[0]), i32(0));
    p.builder.barrier();
    for_each_bin([&](const Expr& bin) {
      p.atomic_add(own.buffers[0], bin * copies + lane_of(p) % copies, i32(1));
    });
    p.builder.barrier();
    p.loop(
        "turn", i32(ceil_div(binning.most_bins, tiling.threads)),
        [&](const Expr& turn) {
          const Expr bin = turn * tiling.threads + p.builder.thread();
          p.when(lt(wide(bin), binning.bins), [&] {
            const Cell total = p.cell("total", {i64(0)});
            p.unrolled("copy", copies, [&](const Expr& copy) {
              p.set(total, {*total + wide(own.at(bin * copies + (copy + bin) % copies))});
            });
            p.when(ne(*total, 0), [&] { p.atomic_add(counts.buffers[0], bin, *total); });
          });
        },
        LoopKind::Rolled);
  });
}

void histogram(Program& p, const Binning& binning, const Columns& counts) {
  p.clear({{counts, binning.bins}});
  add_to_counts(p, binning, counts);
}

}  // namespace tw::primitives::gpu
