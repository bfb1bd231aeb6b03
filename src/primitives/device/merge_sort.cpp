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

  Share share(const Expr& tile, int64_t size, const Columns& items, const Less& less) const {
    return {{items, start, left_length, start + run, right_length, less},
            offset,
            min(left_length + right_length - offset, size),
            tile,
            start / size};
  }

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
    sorter.sort_warily(less, count);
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
  const Expr cut_tiles = select(lt(1, tiles), tiles, i64(0));
  const Cuts tile_cuts(p, p.scratch("taken", {DType::I64}, cut_tiles),
                       p.scratch("clashes", {DType::I32}, cut_tiles));
  sort_tiles(p, items, less, size, shuttle);

  p.loop("pass", passes - 1, [&](const Expr& pass) {
    const auto share_of = [&](const Expr& tile, const Columns& from) {
      return Pair(p, tile, pass, size, items.length).share(tile, size, from, less);
    };
    p.visit(tiles, [&](const Expr& tile) {
      shuttle.with_result_of(pass,
                             [&](const Columns& from) { tile_cuts.propose(share_of(tile, from)); });
    });
    p.visit(tiles, [&](const Expr& tile) { tile_cuts.compare(share_of(tile, {})); });
    p.kernel(tiles, p.tuning.merge_threads, [&](const Expr& block) {
      Expr first, count;
      std::tie(first, count) = p.share(block, size, items.length);
      const Runs own = tile_cuts.parts(share_of(wide(block), {}));
      const Expr from_left = p.let("from_left", narrow(own.left_length));

      const Columns parts = p.shared("parts", items.types, size);
      const Columns merged = p.shared("merged", items.types, size);
      shuttle.with_result_of(pass, [&](const Columns& from) {
        p.parallel("i", size, [&](const Expr& slot) {
          const Expr i = p.let("i", min(slot, count - 1));
          const Expr start = select(lt(i, from_left), own.left, own.right - wide(from_left));
          p.store(parts, slot, from[p.let("place", start + wide(i))]);
        });
      });
      const int64_t workers = ceil_div(size, grain);
      const Runs runs{parts, i32(0), from_left, from_left, count - from_left, less};
      const Round all = [&](const Work& work) {
        p.parallel("worker", workers, [&](const Expr& worker) {
          const Expr left_over = p.let("own", min(count - worker * grain, grain));
          p.when(lt(0, left_over), [&] {
            work({runs, worker * grain, left_over, worker, i32(0)}, p.into(merged));
          });
        });
      };
      merge_warily(p, workers, all);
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
    if (how.is_wary) {
      sorter.sort_warily(how.less, length);
    } else {
      sorter.sort(how.less, length, keep);
    }
    p.parallel(lines, how.capacity, [&](const Expr& line, const Expr& i) {
      p.when(both(lt(i, keep), lt(row_of(line), rows.count)),
             [&] { write(row_of(line), wide(i), sorter.at(line, i)); });
    });
  });
}

}  // namespace tw::primitives
