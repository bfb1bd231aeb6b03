/// Sorting by comparisons: short rows in one block, and long sequences by merging sorted tiles.

#include <algorithm>
#include <bit>

#include "primitives/device/algorithms.h"
#include "support/integer.h"

namespace tw::primitives {
namespace {

int64_t merge_tile(const Tuning& tuning, const Types& types) {
  const int64_t room = tuning.line_bytes / (2 * bytes(types));
  return std::max<int64_t>(std::min(tuning.merge_tile, room), 1);
}

/// The pair of sorted runs, each so many tiles long, in whose merged run a tile lies.
struct Pair {
  Pair(Program& p, const Expr& tile, const Expr& pass, int64_t size, const Expr& length)
      : run(p.let("run", i64(size) << wide(pass))),
        start(p.let("start", (tile >> wide(pass + 1) << wide(pass + 1)) * size)),
        offset(p.let("offset", tile * size - start)),
        left_length(p.let("left_length", min(length - start, run))),
        right_length(p.let("right_length", min(length - start - left_length, run))) {}

  Expr run, start, offset, left_length, right_length;
};

void sort_tiles(Program& p, const Items& items, const Less& less, int64_t size,
                const Shuttle& shuttle) {
  p.kernel(ceil_div(items.length, size), p.tuning.merge_threads, [&](const Expr& tile) {
    Expr first, count;
    std::tie(first, count) = p.share(tile, size, items.length);
    LineSorter sorter(p, items.types, 1, size);
    p.parallel("i", size, [&](const Expr& i) {
      sorter.put(i32(0), i, items.at(first + wide(min(i, count - 1))));
    });
    sorter.sort(less, count, count);
    shuttle.with_result_of(i32(0), [&](const Columns& to) {
      p.parallel("i", size, [&](const Expr& i) {
        p.when(lt(i, count), [&] { p.store(to, first + wide(i), sorter.at(i32(0), i)); });
      });
    });
  });
}

}  // namespace

int merge_passes(const Tuning& tuning, const Types& types, int64_t length) {
  const auto tiles = static_cast<uint64_t>(ceil_div(length, merge_tile(tuning, types)));
  return 1 + std::countr_zero(std::bit_ceil(tiles));
}

void merge_sort(Program& p, const Items& items, const Less& less, const Expr& passes,
                const Columns& sorted) {
  const int64_t size = merge_tile(p.tuning, items.types);
  const int64_t grain = p.on_gpu ? LineSorter::grain(size, p.tuning.merge_threads) : size;
  const Expr tiles = ceil_div(items.length, size);
  const Shuttle shuttle(p, sorted, items.length, passes);
  const Columns splits = p.scratch("splits", {DType::I64}, select(lt(1, tiles), tiles, i64(0)));
  sort_tiles(p, items, less, size, shuttle);

  p.loop("pass", passes - 1, [&](const Expr& pass) {
    p.visit(tiles, [&](const Expr& tile) {
      const Pair pair(p, tile, pass, size, items.length);
      shuttle.with_result_of(pass, [&](const Columns& from) {
        const Runs runs{
            from, pair.start, pair.left_length, pair.start + pair.run, pair.right_length, less};
        p.store(splits, tile, {runs.split(p, pair.offset)});
      });
    });
    p.kernel(tiles, p.tuning.merge_threads, [&](const Expr& block) {
      const Expr tile = wide(block);
      const Pair pair(p, tile, pass, size, items.length);
      Expr first, count;
      std::tie(first, count) = p.share(block, size, items.length);
      const Expr left = p.let("left", splits.at(tile));
      const Expr right = p.let("right", pair.offset - left);
      const Expr ends_pair = eq(pair.offset + wide(count), pair.left_length + pair.right_length);
      const Expr wanted = select(ends_pair, pair.left_length, splits.at(tile + 1)) - left;
      // A comparison that is no order may give splits that do not agree.
      const Expr fewest = max(wide(count) - (pair.right_length - right), 0);
      const Expr from_left = p.let(
          "from_left", narrow(min(max(wanted, fewest), min(wide(count), pair.left_length - left))));

      const Columns parts = p.shared("parts", items.types, size);
      const Columns merged = p.shared("merged", items.types, size);
      shuttle.with_result_of(pass, [&](const Columns& from) {
        p.parallel("i", size, [&](const Expr& slot) {
          const Expr i = p.let("i", min(slot, count - 1));
          p.store(parts, slot,
                  from[p.let("place", pair.start + wide(i) +
                                          select(lt(i, from_left), left,
                                                 pair.run + right - wide(from_left)))]);
        });
      });
      p.parallel("worker", ceil_div(size, grain), [&](const Expr& worker) {
        const Expr own = p.let("own", min(count - worker * grain, grain));
        p.when(lt(0, own), [&] {
          Runs{parts, i32(0), from_left, from_left, count - from_left, less}.merge(
              p, worker * grain, own, p.into(merged));
        });
      });
      shuttle.with_result_of(pass + 1, [&](const Columns& to) {
        p.parallel("i", size, [&](const Expr& i) {
          p.when(lt(i, count), [&] { p.store(to, first + wide(i), merged[i]); });
        });
      });
    });
  });
}

int64_t line_capacity(const Tuning& tuning, const Types& types) {
  const int64_t room = std::max<int64_t>(tuning.line_bytes / (2 * bytes(types)), 1);
  return std::min(tuning.line_items,
                  static_cast<int64_t>(std::bit_floor(static_cast<uint64_t>(room))));
}

void sort_short_rows(Program& p, const Rows& rows, const ShortSort& how, const RowWriter& write) {
  const int64_t lines = how.rows_per_block;
  p.kernel(ceil_div(rows.count, lines), p.tuning.line_threads, [&](const Expr& block) {
    const auto row_of = [&](const Expr& line) { return wide(block) * lines + wide(line); };
    const Expr length = p.let("length", narrow(rows.length));
    const Expr keep = p.let("keep", narrow(how.keep));
    LineSorter sorter(p, joined(rows.items.types, Types(how.numbered ? 1 : 0, DType::I32)), lines,
                      how.capacity);
    p.parallel(lines, how.capacity, [&](const Expr& line, const Expr& i) {
      const Expr place = min(row_of(line), rows.count - 1) * rows.length + wide(min(i, length - 1));
      sorter.put(line, i,
                 joined(rows.items.at(p.let("place", place)), Tuple(how.numbered ? 1 : 0, i)));
    });
    sorter.sort(how.less, length, keep);
    p.parallel(lines, how.capacity, [&](const Expr& line, const Expr& i) {
      p.when(both(lt(i, keep), lt(row_of(line), rows.count)),
             [&] { write(row_of(line), wide(i), sorter.at(line, i)); });
    });
  });
}

}  // namespace tw::primitives
