/// Reductions on a GPU. Which thread combines which items depends on their number alone.

#include "primitives/gpu/tile.h"

namespace tw::primitives::gpu {
namespace {

/// The total of [begin, end), in all threads of a block.
Tuple reduce_range(Program& p, const Tiling& tiling, const Fold& fold, const Expr& begin,
                   const Expr& end) {
  const auto term = [&](const Tile::Slot& slot) {
    return p.let("term", select(slot.is_real, fold.term(slot.index, slot.item), fold.identity));
  };
  const Cell total = p.cell("total", fold.identity);
  p.loop(
      "turn", ceil_div(end - begin, tiling.size()),
      [&](const Expr& turn) {
        const Tile tile(p, tiling, fold.items, begin + turn * tiling.size(), end);
        if (fold.commutes) {
          const Cell own = p.cell("own", fold.identity);
          p.unrolled("row", tiling.rows, [&](const Expr& row) {
            p.set(own, p.combine(fold.op, own.get(), fold_row(p, tile, row, term, fold.op)));
          });
          return p.set(total, p.combine(fold.op, total.get(), own.get()));
        }
        p.set(total, p.combine(fold.op, total.get(),
                               TileScan(p, tile, fold.types, term, fold.op).block().total));
        p.builder.barrier();
      },
      LoopKind::Rolled);
  if (!fold.commutes) return total.get();
  return BlockScan(p, tiling.warps(), reduce_warp(p, total.get(), fold.op, i32(kLanes)), fold.op)
      .total;
}

void in_one_thread(Program& p, const Script::Body& body) {
  p.when(eq(p.builder.thread(), 0), body);
}

}  // namespace

/// Each block reduces one range, and the last to finish reduces the blocks' totals. Without a
/// counter to tell which that is, a second kernel does.
void reduce(Program& p, const Fold& fold, const std::function<void(const Tuple&)>& finish) {
  const auto tiling_for = [&](const Types& types) {
    return Tiling::of(types, p.tuning.reduce_threads, p.tuning.reduce_bytes);
  };
  const Tiling tiling = tiling_for(fold.items.types);
  const Expr tiles = p.builder.bind("tiles", max(ceil_div(fold.items.length, tiling.size()), 1));
  const Expr turns = p.builder.bind("turns", ceil_div(tiles, p.tuning.reduce_blocks));
  const Expr blocks = p.builder.bind("blocks", (tiles + turns - 1) / turns);
  const Expr partial = p.builder.bind("partial", select(lt(1, blocks), blocks, i64(0)));
  const Columns totals = p.scratch("totals", fold.types, partial);
  const Buffer finished = p.builder.allocate({.name = "finished",
                                              .dtype = DType::I32,
                                              .scope = Scope::Global,
                                              .shape = {min(partial, 1)},
                                              .ordered_by_hand = true,
                                              .unguarded = true,
                                              .is_counter = true});
  const Expr has_counter = p.builder.bind("has_counter", is_present(finished));
  const auto reduce_totals = [&] {
    Fold of_totals = fold;
    of_totals.items = items_in(totals, blocks);
    of_totals.term = [](const Expr&, const Tuple& item) { return item; };
    const Tuple whole =
        p.let("whole", reduce_range(p, tiling_for(fold.types), of_totals, i64(0), blocks));
    in_one_thread(p, [&] { finish(whole); });
  };

  p.kernel(blocks, tiling.threads, [&](const Expr& block) {
    const Expr size = turns * tiling.size();
    const Expr begin = p.let("begin", wide(block) * turns) * tiling.size();
    const Tuple total = p.let(
        "total",
        reduce_range(p, tiling, fold, begin, p.let("end", min(begin + size, fold.items.length))));
    p.when(
        eq(blocks, 1), [&] { in_one_thread(p, [&] { finish(total); }); },
        [&] {
          in_one_thread(p, [&] { p.store(totals, block, total); });
          p.when(has_counter, [&] {
            const Columns ticket = p.shared_by_hand("ticket", {DType::I32}, 1);
            in_one_thread(p, [&] {
              p.builder.fence(Reach::Device, false);
              p.store(ticket, i32(0), {p.fetch_add(finished, i32(0), i32(1))});
              p.builder.fence(Reach::Device, false);
            });
            p.builder.barrier();
            p.when(eq(wide(ticket.at(i32(0))) + 1, blocks), [&] {
              reduce_totals();
              in_one_thread(p, [&] { p.atomic_store(finished, i32(0), i32(0)); });
            });
          });
        });
  });
  p.when(both(lt(1, blocks), negation(has_counter)),
         [&] { p.kernel(i32(1), tiling.threads, [&](const Expr&) { reduce_totals(); }); });
}

/// A thread, a warp or a block takes each segment.
void reduce_segments(Program& p, const Fold& fold, const Segments& segments, const Writer& write) {
  if (segments.usual_size == Segments::Short) {
    return p.visit(segments.count, [&](const Expr& segment) {
      const auto [begin, end] = segments.bounds(segment);
      write(segment, fold_serially(p, fold, fold.identity, begin, end));
    });
  }
  const bool is_long = segments.usual_size == Segments::Long;
  const Tiling tiling = Tiling::of(fold.items.types, is_long ? p.tuning.reduce_threads : kLanes,
                                   p.tuning.reduce_bytes / (is_long ? 1 : 2), true);
  p.kernel(segments.count, tiling.threads, [&](const Expr& segment) {
    const auto [begin, end] = segments.bounds(wide(segment));
    const Tuple total = p.let("total", reduce_range(p, tiling, fold, begin, end));
    in_one_thread(p, [&] { write(wide(segment), total); });
  });
}

}  // namespace tw::primitives::gpu
