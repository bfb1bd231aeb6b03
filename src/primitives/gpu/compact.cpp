/// Selection on a GPU, in one sweep.

#include "primitives/gpu/lookback.h"
#include "primitives/gpu/tile.h"

namespace tw::primitives::gpu {
namespace {

Tuple add(const Tuple& a, const Tuple& b) { return {a[0] + b[0]}; }

Expr or_zero(const Maybe& count) {
  return select(count.present, count.value, zeros(types_of(count.value)))[0];
}

/// Which items of a tile pass, and their places among those. The verdicts are the bits of one word,
/// and the counts of several rows share a word, and so the shuffles of one scan.
class Ranks {
 public:
  Ranks(Program& p, const Tile& tile, const Selection& selection)
      : type_(tile.tiling.slots() > 32 ? DType::U64 : DType::U32),
        field_bits_(tile.tiling.width * kLanes < 256 ? 8 : 16) {
    const Tiling& tiling = tile.tiling;
    ensure(tiling.slots() <= 64, "a thread cannot sift ", tiling.slots(), " items");
    const Cell verdicts = p.cell("verdicts", zeros({type_}));
    tile.for_each_real([&](const Tile::Slot& slot) {
      p.set(verdicts, {*verdicts | select(p.let("passes", selection.passes(slot.item)),
                                          bit(slot.number), constant(type_, 0))});
    });
    verdicts_ = p.let("verdicts", *verdicts);

    Expr carry = i32(0);
    for (int64_t row = 0; row < tiling.rows;) {
      const int64_t together = std::min<int64_t>(tiling.rows - row, 32 / field_bits_);
      Expr own = constant(DType::U32, 0);
      for (int64_t k = 0; k < together; ++k) {
        const Expr in_row =
            verdicts_ & ((bit(i32(tiling.width)) - 1) << ((row + k) * tiling.width));
        own = own + (cast(DType::U32, unary(UnaryOp::Popcount, in_row)) << (k * field_bits_));
      }
      own = p.let("own", own);
      const Tuple through = scan_warp(p, {own}, add);
      const Expr before = p.let("before", through[0] - own);
      const Expr totals = shuffle(p, through, i32(kLanes - 1))[0];
      for (int64_t k = 0; k < together; ++k, ++row) {
        in_warp_.push_back(carry + field(before, k));
        carry = p.let("carry", carry + field(totals, k));
      }
    }
    const BlockScan block(p, tiling.warps(), {carry}, add);
    before_warp_ = p.let("before_warp", or_zero(block.before_warp));
    total_ = block.total[0];
  }

  Expr passes(const Tile::Slot& slot) const { return ne(verdicts_ & bit(slot.number), 0); }
  Expr first_in(int64_t row) const { return before_warp_ + in_warp_[row]; }
  Expr total() const { return total_; }

 private:
  Expr bit(const Expr& number) const { return constant(type_, 1) << cast(type_, number); }
  Expr field(const Expr& word, int64_t k) const {
    return narrow(word >> (k * field_bits_) & ((1 << field_bits_) - 1));
  }

  DType type_;
  int field_bits_;
  Expr verdicts_, before_warp_, total_;
  std::vector<Expr> in_warp_;
};

}  // namespace

/// The block gathers what it keeps in shared memory, while it waits to hear where that goes.
void compact(Program& p, const Selection& selection, const Writer& write, const Columns& count) {
  const Items& items = selection.items;
  const Tiling tiling = Tiling::of(items.types, p.tuning.select_threads, p.tuning.select_bytes);
  const Expr tiles = p.builder.bind("tiles", ceil_div(items.length, tiling.size()));
  Lookback lookback(p, {DType::I64}, add, tiles);
  const auto sift = [&](const Expr& number) {
    const Tile tile(p, tiling, items, wide(number) * tiling.size(), items.length);
    const Ranks ranks(p, tile, selection);
    const Expr total = ranks.total();
    lookback.publish(number, {wide(total)});

    const Columns kept =
        p.shared_by_hand("kept", take(items.types, selection.parts), tiling.size());
    for (int64_t row = 0; row < tiling.rows; ++row) {
      const Cell rank = p.cell("rank", {ranks.first_in(row)});
      p.unrolled("e", tiling.width, [&](const Expr& e) {
        const Tile::Slot slot = tile.slot(i32(row), e);
        p.when(ranks.passes(slot), [&] {
          p.store(kept, *rank, take(slot.item, selection.parts));
          p.set(rank, {*rank + 1});
        });
      });
    }

    const Expr first = p.let("first", or_zero(lookback.prefix(number)));
    const Expr thread = p.builder.thread();
    p.loop("turn", ceil_div(total - thread, tiling.threads), [&](const Expr& turn) {
      const Expr rank = turn * tiling.threads + thread;
      write(first + wide(rank), kept[rank]);
    });
    p.when(both(eq(wide(number) + 1, tiles), eq(thread, 0)),
           [&] { p.store(count, i32(0), {first + wide(total)}); });
  };
  p.kernel(tiles, tiling.threads, sift, p.tuning.select_blocks_per_sm);
}

}  // namespace tw::primitives::gpu
