/// Scans and compaction on a GPU, in one sweep.

#include "primitives/gpu/lookback.h"
#include "primitives/gpu/tile.h"

namespace tw::primitives::gpu {
namespace {

Tuple add(const Tuple& a, const Tuple& b) { return {a[0] + b[0]}; }

Expr or_zero(const Maybe& count) {
  return select(count.present, count.value, zeros(types_of(count.value)))[0];
}

}  // namespace

void scan(Program& p, const Fold& fold, const std::function<void(const Scanned&)>& write) {
  const Tiling tiling = Tiling::of(fold.items.types, p.tuning.scan_threads,
                                   p.tuning.scan_bytes / (bytes(fold.types) > 8 ? 2 : 1));
  const Expr tiles = ceil_div(fold.items.length, tiling.size());
  Lookback lookback(p, fold.types, fold.op, tiles);
  p.kernel(tiles, tiling.threads, [&](const Expr& number) {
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
  });
}

/// The block gathers what it keeps in shared memory, while it waits to hear where that goes.
void compact(Program& p, const Selection& selection, const Writer& write, const Columns& count) {
  const Items& items = selection.items;
  const Tiling tiling = Tiling::of(items.types, p.tuning.select_threads, p.tuning.select_bytes);
  const Expr tiles = ceil_div(items.length, tiling.size());
  Lookback lookback(p, {DType::I64}, add, tiles);
  p.kernel(tiles, tiling.threads, [&](const Expr& number) {
    const auto passes = [&](const Tile::Slot& slot) {
      const Expr verdict = p.let("verdict", selection.passes(slot.item));
      return Tuple{p.let("passes", narrow(both(slot.is_real, verdict)))};
    };
    const Tile tile(p, tiling, items, wide(number) * tiling.size(), items.length);
    const TileScan ranks(p, tile, {DType::I32}, passes, add);
    const Expr total = ranks.block().total[0];
    lookback.publish(number, {wide(total)});

    const Columns kept =
        p.shared_by_hand("kept", take(items.types, selection.parts), tiling.size());
    const Expr before_warp = p.let("before_warp", or_zero(ranks.block().before_warp));
    p.unrolled("row", tiling.rows, [&](const Expr& row) {
      const Cell rank = p.cell("rank", {before_warp + or_zero(ranks.before(row))});
      p.unrolled("e", tiling.width, [&](const Expr& e) {
        const Tile::Slot slot = tile.slot(row, e);
        const Expr stays = passes(slot)[0];
        p.when(ne(stays, 0), [&] { p.store(kept, *rank, take(slot.item, selection.parts)); });
        p.set(rank, {*rank + stays});
      });
    });

    const Expr first = p.let("first", or_zero(lookback.prefix(number)));
    p.unrolled("turn", tiling.slots(), [&](const Expr& turn) {
      const Expr rank = turn * tiling.threads + p.builder.thread();
      p.when(lt(rank, total), [&] { write(first + wide(rank), kept[rank]); });
    });
    p.when(both(eq(wide(number) + 1, tiles), eq(p.builder.thread(), 0)),
           [&] { p.store(count, i32(0), {first + wide(total)}); });
  });
}

}  // namespace tw::primitives::gpu
