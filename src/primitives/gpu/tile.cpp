#include "primitives/gpu/tile.h"

#include <algorithm>

#include "analysis/contiguity.h"

namespace tw::primitives::gpu {

Tiling Tiling::of(const Types& types, int64_t threads, int64_t bytes, bool scalar) {
  constexpr int kRegisterBytes = 4;
  int widest = 1;
  int held = 0;
  for (const DType type : types) {
    widest = std::max(widest, tw::bytes(type));
    held += std::max(tw::bytes(type), kRegisterBytes);
  }
  const int64_t slots = std::max<int64_t>(bytes / held, 1);
  int64_t width = scalar ? 1 : kVectorBytes / widest;
  while (width > slots) width /= 2;
  return {threads, slots / width, width};
}

Expr Tiling::place(Script& s, const Expr& row, const Expr& e) const {
  return ((warp_of(s) * rows + row) * kLanes + lane_of(s)) * width + e;
}

Tile::Tile(Script& s, const Tiling& tiling, const Items& items, const Expr& first, const Expr& end)
    : tiling(tiling),
      s_(s),
      first_(s.let("first", first)),
      count_(s.let("count", narrow(min(end - first_, tiling.size())))),
      items_(s.locals("items", items.types, tiling.slots())) {
  const auto fetch = [&](bool is_full) {
    s.unrolled("row", tiling.rows, [&](const Expr& row) {
      s.loop(
          "e", i32(tiling.width),
          [&](const Expr& e) {
            const Expr place = tiling.place(s, row, e);
            s.store(items_, row * tiling.width + e,
                    items.at(first_ + wide(is_full ? place : min(place, count_ - 1))));
          },
          is_full ? LoopKind::Vectorized : LoopKind::Unrolled);
    });
  };
  s.when(
      eq(count_, tiling.size()), [&] { fetch(true); }, [&] { fetch(false); });
}

Tile::Slot Tile::slot(const Expr& row, const Expr& e) const {
  const Expr number = row * tiling.width + e;
  const Expr place = tiling.place(s_, row, e);
  return {number, first_ + wide(place), lt(place, count_), items_[number]};
}

void Tile::for_each_real(const Visit& visit) const {
  const auto all = [&](bool is_full) {
    s_.unrolled("row", tiling.rows, [&](const Expr& row) {
      s_.unrolled("e", tiling.width, [&](const Expr& e) {
        s_.when(is_full ? boolean(true) : slot(row, e).is_real, [&] { visit(slot(row, e)); });
      });
    });
  };
  s_.when(
      eq(count_, tiling.size()), [&] { all(true); }, [&] { all(false); });
}

void Tile::for_each_real(const Expr& row, const Visit& visit) const {
  s_.when(
      eq(count_, tiling.size()),
      [&] { s_.vectorized("e", tiling.width, [&](const Expr& e) { visit(slot(row, e)); }); },
      [&] {
        s_.unrolled("e", tiling.width, [&](const Expr& e) {
          s_.when(slot(row, e).is_real, [&] { visit(slot(row, e)); });
        });
      });
}

BlockScan::BlockScan(Script& s, int64_t warps, const Tuple& total_of_warp, const Combiner& op)
    : before_warp{boolean(false), total_of_warp}, total(total_of_warp) {
  if (warps == 1) return;
  const Columns totals = s.shared_by_hand("warp_totals", types_of(total_of_warp), warps);
  s.when(eq(lane_of(s), 0), [&] { s.store(totals, warp_of(s), total_of_warp); });
  s.builder.barrier();
  const Tuple through = scan_warp(s, totals[min(lane_of(s), warps - 1)], op, warps);
  before_warp = {lt(0, warp_of(s)), shuffle(s, through, warp_of(s) - 1)};
  total = shuffle(s, through, i32(warps - 1));
}

Tuple fold_row(Script& s, const Tile& tile, const Expr& row, const TileScan::Term& term,
               const Combiner& op) {
  const Cell total = s.cell("row_total", term(tile.slot(row, i32(0))));
  s.unrolled("e", tile.tiling.width - 1, [&](const Expr& e) {
    s.set(total,
          s.combine(op, total.get(), term(tile.slot(row, min(e + 1, tile.tiling.width - 1)))));
  });
  return total.get();
}

TileScan::TileScan(Script& s, const Tile& tile, const Types& types, const Term& term,
                   const Combiner& op)
    : s_(s), before_(s.locals("before", types, tile.tiling.rows)) {
  const Cell carry = s.cell("carry", zeros(types));
  s.unrolled("row", tile.tiling.rows, [&](const Expr& row) {
    const Tuple in_row = scan_warp(s, fold_row(s, tile, row, term, op), op);
    const Tuple through = s.combine(op, Maybe{lt(0, row), carry.get()}, in_row);
    const Tuple passed = shuffle(s, through, lane_of(s) - 1);
    s.store(before_, row, select(eq(lane_of(s), 0), carry.get(), passed));
    s.set(carry, shuffle(s, through, i32(kLanes - 1)));
  });
  block_.emplace(s, tile.tiling.warps(), s.let("warp_total", carry.get()), op);
}

Maybe TileScan::before(const Expr& row) const {
  return {either(lt(0, row), lt(0, lane_of(s_))), before_[row]};
}

}  // namespace tw::primitives::gpu
