/// A radix sort that reads and writes its items once in each pass (Adinets and Merrill's Onesweep).
///
/// One sweep first counts the digits of all passes. In a pass, a block counts the digits of its
/// tile, sorts the tile in shared memory, and learns from earlier blocks where each digit's run
/// goes.

#include <algorithm>

#include "primitives/gpu/histogram.h"
#include "primitives/gpu/tile.h"

namespace tw::primitives::gpu {
namespace {

constexpr int kValues = Digits::kValues;

/// For each tile and digit, a word: the tile's count, or later that of all tiles up to it. Row 0 is
/// for what goes before the first tile. The top bit alternates from pass to pass, so a word that is
/// left over looks empty and nothing is cleared between passes.
class Ledger {
 public:
  Ledger(Program& p, const Expr& tiles, DType word)
      : p_(p),
        word_(word),
        size_((tiles + 1) * kValues),
        words_(p.scratch("ledger", {word}, size_)) {}

  std::pair<Columns, Expr> extent() const { return {words_, size_}; }

  void post(const Expr& pass, const Expr& row, const Expr& count, bool is_running_total) const {
    const Expr marks = stamp(pass) | (is_running_total ? running_bit() : constant(word_, 0));
    p_.atomic_store(words_.buffers[0], place(row), cast(word_, count) | marks);
  }

  /// The total of the rows up to this one.
  Expr total_through(const Expr& pass, const Expr& last_row) const {
    const Cell row = p_.cell("row", {last_row});
    const Cell total = p_.cell("total", {constant(word_, 0)});
    const Cell searching = p_.cell("searching", {boolean(true)});
    p_.repeat_while(
        [&] { return *searching; },
        [&] {
          Tuple seen;
          for (int back = 0; back < p_.tuning.radix_window; ++back)
            seen.push_back(p_.atomic_load(words_.buffers[0], place(max(*row - back, 0))) ^
                           stamp(pass));
          Expr goes_on = boolean(true);
          for (const Expr& word : p_.let("word", seen)) {
            const Expr counts = p_.let("counts", both(goes_on, lt(word, running_bit() * 2)));
            goes_on = p_.let("goes_on", both(counts, lt(word, running_bit())));
            p_.set(total,
                   {*total + select(counts, word & (running_bit() - 1), constant(word_, 0))});
            p_.set(row, {*row - narrow(goes_on)});
            p_.set(searching, {both(*searching, eq(counts, goes_on))});
          }
        });
    return *total;
  }

 private:
  Expr running_bit() const { return constant(word_, 1) << (bits(word_) - 2); }
  Expr stamp(const Expr& pass) const { return cast(word_, (pass + 1) % 2) << (bits(word_) - 1); }
  Expr place(const Expr& row) const { return wide(row) * kValues + wide(p_.builder.thread()); }

  Program& p_;
  DType word_;
  Expr size_;
  Columns words_;
};

/// One block's work in one pass. Its first threads each look after one digit.
class Sweep {
 public:
  Sweep(Program& p, const Tiling& tiling, const Items& items, const Digits& digits,
        const Shuttle& shuttle, const Expr& pass, const Expr& tile)
      : p_(p),
        tiling_(tiling),

        shuttle_(shuttle),
        pass_(pass),
        tile_(tile),
        digit_of_(digits.in_pass(p, pass)),
        items_(p.locals("items", items.types, tiling.slots())),
        ranks_(p.shared_by_hand("ranks", {DType::I32}, tiling.warps() * kValues)),
        sorted_(p.shared_by_hand("sorted", items.types, tiling.size())) {
    std::tie(first_, count_) = p.share(tile, tiling.size(), items.length);
    const auto fetch = [&](const Items& from) { load(from, digits.padding(items.types)); };
    p.when(
        eq(pass, 0), [&] { fetch(items); },
        [&] {
          shuttle.with_result_of(pass - 1,
                                 [&](const Columns& from) { fetch(items_in(from, items.length)); });
        });
  }

  void run(const Ledger& ledger, const Columns& histogram, DType offset_type) {
    count_in_warps();
    const Cell total = p_.cell("total", {i32(0)});
    for_own_digit([&] {
      p_.unrolled("warp", tiling_.warps(), [&](const Expr& warp) {
        p_.set(total, {*total + ranks_.at(warp * kValues + digit())});
      });
      ledger.post(pass_, tile_ + 1, *total, false);
    });
    p_.when(eq(tile_, 0), [&] {
      const Expr all = select(has_digit(), histogram.at(pass_ * kValues + digit()), i64(0));
      const Expr before = total_of_lesser_digits(all);
      for_own_digit([&] { ledger.post(pass_, i32(0), before, true); });
    });

    const Expr start = total_of_lesser_digits(*total);
    rank_warps_from(start);
    sort_tile();

    const Columns shifts = p_.shared_by_hand("shifts", {offset_type}, kValues);
    for_own_digit([&] {
      const Expr before = p_.let("before", cast(offset_type, ledger.total_through(pass_, tile_)));
      ledger.post(pass_, tile_ + 1, before + cast(offset_type, *total), true);
      p_.store(shifts, digit(), {before - cast(offset_type, start)});
    });
    p_.builder.barrier();
    shuttle_.with_result_of(pass_, [&](const Columns& to) { scatter(to, shifts); });
  }

 private:
  Expr digit() const { return p_.builder.thread(); }
  Expr has_digit() const { return lt(digit(), kValues); }
  void for_own_digit(const Script::Body& body) { p_.when(has_digit(), body); }
  Expr warps_own(const Expr& digit) const { return warp_of(p_) * kValues + digit; }

  /// Calls `body` for each of the thread's slots, in one arm for a full tile and one for the last.
  void for_each_slot(const std::function<void(const Expr& slot, const Expr& limit)>& body) {
    const auto all = [&](const Expr& limit) {
      p_.unrolled("slot", tiling_.slots(), [&](const Expr& slot) { body(slot, limit); });
    };
    p_.when(
        eq(count_, tiling_.size()), [&] { all(i32(tiling_.size())); }, [&] { all(count_); });
  }

  void load(const Items& from, const Tuple& padding) {
    for_each_slot([&](const Expr& slot, const Expr& limit) {
      const Expr place = tiling_.place(p_, slot, i32(0));
      p_.when(
          lt(place, limit), [&] { p_.store(items_, slot, from.at(first_ + wide(place))); },
          [&] { p_.store(items_, slot, padding); });
    });
  }

  void count_in_warps() {
    constexpr int kVector = 4;
    p_.unrolled("part", kValues / kLanes / kVector, [&](const Expr& part) {
      p_.vectorized("e", kVector, [&](const Expr& e) {
        p_.store(ranks_, warps_own((part * kLanes + lane_of(p_)) * kVector + e), {i32(0)});
      });
    });
    sync_warp(p_);
    p_.unrolled("slot", tiling_.slots(), [&](const Expr& slot) {
      p_.atomic_add(ranks_.buffers[0], warps_own(digit_of_(items_[slot])), i32(1));
    });
    p_.builder.barrier();
  }

  Expr total_of_lesser_digits(const Expr& count) {
    const auto add = [](const Tuple& a, const Tuple& b) { return Tuple{a[0] + b[0]}; };
    const Expr own = p_.let("own", count);
    const Tuple through = scan_warp(p_, {own}, add);
    const BlockScan block(p_, tiling_.warps(), shuffle(p_, through, i32(kLanes - 1)), add);
    return p_.let("lesser", p_.combine(add, block.before_warp, through)[0] - own);
  }

  /// Turns each warp's count of a digit into the place in the tile of its first such item.
  void rank_warps_from(const Expr& start) {
    for_own_digit([&] {
      const Cell next = p_.cell("next", {start});
      p_.unrolled("warp", tiling_.warps(), [&](const Expr& warp) {
        const Expr count = p_.let("count", ranks_.at(warp * kValues + digit()));
        p_.store(ranks_, warp * kValues + digit(), next.get());
        p_.set(next, {*next + count});
      });
    });
    p_.builder.barrier();
  }

  void sort_tile() {
    const Expr lane_bit =
        p_.let("lane_bit", constant(DType::U32, 1) << cast(DType::U32, lane_of(p_)));
    const Expr lower = p_.let("lower", lane_bit - 1);
    const Expr higher = p_.let("higher", negation(lower | lane_bit));
    p_.unrolled("slot", tiling_.slots(), [&](const Expr& slot) {
      const Expr digit = digit_of_(items_[slot]);
      const Expr peers = p_.builder.match(digit, Digits::kBits);
      const Expr rank = p_.let(
          "rank", ranks_.at(warps_own(digit)) + narrow(unary(UnaryOp::Popcount, peers & lower)));
      sync_warp(p_);
      p_.when(eq(peers & higher, 0), [&] { p_.store(ranks_, warps_own(digit), {rank + 1}); });
      sync_warp(p_);
      p_.store(sorted_, rank, items_[slot]);
    });
  }

  void scatter(const Columns& to, const Columns& shifts) {
    for_each_slot([&](const Expr& slot, const Expr& limit) {
      const Expr rank = slot * tiling_.threads + p_.builder.thread();
      p_.when(lt(rank, limit), [&] {
        const Tuple item = p_.let("item", sorted_[rank]);
        const Expr shift = shifts.at(digit_of_(item));
        p_.store(to, shift + cast(shift.dtype(), rank), item);
      });
    });
  }

  Program& p_;
  Tiling tiling_;

  const Shuttle& shuttle_;
  Expr pass_, tile_, first_, count_;
  std::function<Expr(const Tuple&)> digit_of_;
  Columns items_, ranks_, sorted_;
};

}  // namespace

void radix_sort(Program& p, const Items& items, const Digits& digits, bool is_long,
                const Columns& sorted) {
  const bool is_heavy = bytes(items.types) > 4;
  const int64_t held = is_heavy ? p.tuning.radix_heavy_bytes : p.tuning.radix_bytes;
  const Tiling tiling = Tiling::of(items.types, p.tuning.radix_threads, held, true);
  const int passes = digits.passes();
  const Expr tiles = ceil_div(items.length, tiling.size());
  const Shuttle shuttle(p, sorted, items.length, i32(passes));
  const Ledger ledger(p, tiles, is_long ? DType::U64 : DType::U32);
  const Expr bins = i64(int64_t{passes} * kValues);
  const Columns histogram = p.scratch("histogram", {DType::I64}, bins);

  p.clear({ledger.extent(), {histogram, bins}});
  const auto all_digits = [&](const Tuple& item) {
    Tuple found;
    for (int pass = 0; pass < passes; ++pass)
      found.push_back(digits.in_pass(p, i32(pass))(item) + pass * kValues);
    return found;
  };
  add_to_counts(p, {items, all_digits, bins, *as_int(bins)}, histogram);
  p.loop("pass", i32(passes), [&](const Expr& pass) {
    p.kernel(
        tiles, tiling.threads,
        [&](const Expr& tile) {
          Sweep(p, tiling, items, digits, shuttle, pass, tile)
              .run(ledger, histogram, is_long ? DType::I64 : DType::I32);
        },
        is_heavy ? 1 : p.tuning.radix_blocks_per_sm);
  });
}

}  // namespace tw::primitives::gpu
