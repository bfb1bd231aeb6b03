/// Scans on a GPU, in one sweep.

#include "primitives/gpu/lookback.h"
#include "primitives/gpu/tile.h"

namespace tw::primitives::gpu {

void scan(Program& p, const Fold& fold, const std::function<void(const Scanned&)>& write) {
  const Tiling tiling = Tiling::of(fold.items.types, p.tuning.scan_threads,
                                   p.tuning.scan_bytes / (bytes(fold.types) > 8 ? 2 : 1));
  const Expr tiles = p.builder.bind("tiles", ceil_div(fold.items.length, tiling.size()));
  Lookback lookback(p, fold.types, fold.op, tiles);
  const auto scan_tile = [&](const Expr& number) {
    const auto term = [&](const Tile::Slot& slot) { return fold.term(slot.index, slot.item); };
    const Tile tile(p, tiling, fold.items, wide(number) * tiling.size(), fold.items.length);
    const TileScan totals(p, tile, fold.types, term, fold.op);
    lookback.publish(number, totals.block().total);
    const Maybe before_warp =
        p.combine(fold.op, lookback.prefix(number), totals.block().before_warp);

    p.unrolled("row", tiling.rows, [&](const Expr& row) {
      const Maybe start = p.combine(fold.op, before_warp, totals.before(row));
      const auto before = [&](const Columns& running, const Expr& e) {
        return Maybe{either(lt(0, e), start.present), running[e]};
      };
      const Columns running = p.locals("running", fold.types, tiling.width + 1);
      p.store(running, i32(0), start.value);
      p.unrolled("e", tiling.width, [&](const Expr& e) {
        p.store(running, e + 1, p.combine(fold.op, before(running, e), term(tile.slot(row, e))));
      });
      tile.for_each_real(row, [&](const Tile::Slot& slot) {
        const Expr e = slot.number - row * tiling.width;
        write({slot.index, slot.item, before(running, e), running[e + 1]});
      });
    });
  };
  // Totals of other sizes take more registers than their items do.
  const bool is_light = bytes(fold.types) == 4 && bytes(fold.items.types) == 4;
  p.kernel(tiles, tiling.threads, scan_tile, is_light ? p.tuning.scan_blocks_per_sm : 0);
}

}  // namespace tw::primitives::gpu
