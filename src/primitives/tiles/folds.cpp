/// Reductions, scans and histograms of tiles. A line is cut into a piece for each thread that can
/// be spared for it; the pieces' totals make a shorter line, which is treated likewise, or scanned
/// by warps.

#include <algorithm>
#include <functional>

#include "primitives/parts/order.h"
#include "primitives/parts/warp.h"
#include "primitives/tiles/tiles.h"
#include "support/integer.h"

namespace tw::primitives::tiles {
namespace {

/// So many lines of items, wherever they come from.
struct Rows {
  int64_t count, length;
  Types types;
  std::function<Tuple(const Expr& line, const Expr& i)> at;
};

using Put = std::function<void(const Expr& line, const Expr& i, const Tuple& item)>;

Rows rows_of(const Lines& lines, const Types& types) {
  return {lines.count(), lines.length(), types, [&lines, types](const Expr& line, const Expr& i) {
            return cast(types, lines.at(line, i));
          }};
}

Put into(const Lines& lines) { return std::bind_front(&Lines::put, &lines); }

/// A line of up to this many items is not worth cutting up, nor are passes over shorter pieces.
constexpr int64_t kShortest = 5;

/// An odd length keeps the pieces of a warp in different banks.
int64_t piece_length(const Script& s, const Rows& rows, int64_t least = kShortest) {
  if (s.is_alone() || rows.length <= kShortest) return rows.length;
  const int64_t pieces = std::max<int64_t>(s.builder.threads() / rows.count, 1);
  return std::min(std::max(ceil_div(rows.length, pieces) | 1, least), rows.length);
}

/// Calls `f(line, piece, first, count)` for each piece.
template <class F>
void for_each_piece(Script& s, const Rows& rows, int64_t length, F f) {
  s.parallel(rows.count, ceil_div(rows.length, length), [&](const Expr& line, const Expr& piece) {
    const Expr first = piece * length;
    f(line, piece, first,
      rows.length % length == 0 ? i32(length) : min(rows.length - first, length));
  });
}

void total_pieces(Script& s, const Rows& rows, int64_t length, const Combiner& op, const Put& put) {
  for_each_piece(s, rows, length,
                 [&](const Expr& line, const Expr& piece, const Expr& first, const Expr& count) {
                   const Cell total = s.cell("total", rows.at(line, first));
                   s.loop("step", count - 1, [&](const Expr& step) {
                     s.set(total, s.combine(op, total.get(), rows.at(line, first + 1 + step)));
                   });
                   put(line, piece, total.get());
                 });
}

void reduce_rows(Script& s, const Rows& rows, const Combiner& op, const Put& put) {
  const int64_t length = piece_length(s, rows);
  if (length == rows.length) return total_pieces(s, rows, length, op, put);
  const Lines totals(s, "totals", rows.types, rows.count, ceil_div(rows.length, length));
  total_pieces(s, rows, length, op, into(totals));
  reduce_rows(s, rows_of(totals, rows.types), op, put);
}

Maybe start_from(const Tuple& initial, const Types& types) {
  return {boolean(!initial.empty()), initial.empty() ? zeros(types) : cast(types, initial)};
}

/// The total of a line's pieces up to one, and with it.
using Prefix = std::function<Tuple(const Expr& line, const Expr& piece)>;

void scan_rows(Script& s, const Rows& rows, const Scan& how, const Put& put);

Prefix scan_pieces_in_passes(Script& s, const Rows& rows, int64_t length, const Combiner& op) {
  const Lines totals(s, "totals", rows.types, rows.count, ceil_div(rows.length, length));
  total_pieces(s, rows, length, op, into(totals));
  scan_rows(s, rows_of(totals, rows.types), {op}, into(totals));
  return std::bind_front(&Lines::at, totals);
}

/// Each thread takes one total, and each warp scans its own, afresh where a line begins. Whoever
/// needs a prefix puts in front of it what the line's earlier warps ended with.
Prefix scan_pieces_by_warps(Script& s, const Rows& rows, int64_t length, const Combiner& op) {
  const int64_t pieces = ceil_div(rows.length, length);
  const int64_t count = rows.count * pieces;
  const Columns totals = s.shared("totals", rows.types, count);
  total_pieces(s, rows, length, op, [&](const Expr& line, const Expr& piece, const Tuple& total) {
    s.store(totals, line * pieces + piece, total);
  });
  const Expr thread = s.builder.thread();
  const Expr has_one = lt(thread, count);
  const Tuple scanned = scan_warp(s, select(has_one, totals[thread], zeros(rows.types)), op,
                                  std::min<int64_t>(pieces, kLanes), thread % pieces);
  s.when(has_one, [&] { s.store(totals, thread, scanned); });

  const bool lines_straddle = count > kLanes && kLanes % pieces != 0;
  const int64_t most_earlier = lines_straddle ? ceil_div(pieces - 1, kLanes) : 0;
  return [=, &s](const Expr& line, const Expr& piece) {
    const Expr own = s.let("own", line * pieces + piece);
    const Cell prefix = s.cell("prefix", totals[own]);
    s.unrolled("back", most_earlier, [&](const Expr& back) {
      const Expr last = (own / kLanes - back) * kLanes - 1;
      s.set(prefix,
            s.combine(op, Maybe{le(line * pieces, last), totals[max(last, 0)]}, prefix.get()));
    });
    return prefix.get();
  };
}

void scan_rows(Script& s, const Rows& rows, const Scan& how, const Put& put) {
  const bool by_warps =
      !s.is_alone() && s.builder.threads() % kLanes == 0 && !s.builder.may_be_in_role();
  const int64_t length = piece_length(s, rows, by_warps ? 1 : kShortest);
  Prefix prefix;
  if (length < rows.length)
    prefix = (by_warps ? scan_pieces_by_warps : scan_pieces_in_passes)(s, rows, length, how.op);
  for_each_piece(
      s, rows, length,
      [&](const Expr& line, const Expr& piece, const Expr& first, const Expr& count) {
        Maybe before = start_from(how.initial, rows.types);
        if (prefix)
          before = s.combine(how.op, before, Maybe{lt(0, piece), prefix(line, max(piece - 1, 0))});
        const Cell running = s.cell("running", before.value);
        s.loop("step", count, [&](const Expr& step) {
          const Maybe so_far{either(before.present, lt(0, step)), s.let("so_far", running.get())};
          s.set(running, s.combine(how.op, so_far, rows.at(line, first + step)));
          put(line, first + step, how.exclusive ? so_far.value : running.get());
        });
      });
}

void require_parts(std::string_view what, size_t given, size_t wanted) {
  if (given != wanted)
    throw CompileError(SourceLoc(), what, " has ", given, " parts, but the source has ", wanted);
}

Tuple initial_for(Script& s, const Views& source, const Tuple& initial) {
  if (!initial.empty()) require_parts("the initial value", initial.size(), source.size());
  require_uniform(s, initial);
  return s.let("initial", initial);
}

}  // namespace

void reduce(Builder& builder, const Views& source, const Views& result, int axis,
            const Combiner& op, const Tuple& initial) {
  Script s = script_for(builder, "a reduction", {source, result});
  const Lines from(s, "the source of a reduction", source, axis);
  const Lines to(s, "the result of a reduction", result);
  to.require_lines_of(from);
  require_parts("the result", result.size(), source.size());
  const Types types = widened(to.types());
  const Maybe start = start_from(initial_for(s, source, initial), types);
  reduce_rows(s, rows_of(from.read(), types), op,
              [&](const Expr& line, const Expr&, const Tuple& total) {
                to.put(line, i32(0), s.combine(op, start, total));
              });
  to.commit();
}

void scan(Builder& builder, const Views& source, const Views& result, int axis, const Scan& how) {
  Script s = script_for(builder, "a scan", {source, result});
  const Lines from(s, "the source of a scan", source, axis);
  const Lines to(s, "the result of a scan", result, axis);
  to.require_shape_of(from);
  require_parts("the result", result.size(), source.size());
  const Tuple initial = initial_for(s, source, how.initial);
  if (how.exclusive && how.initial.empty())
    throw CompileError(SourceLoc(), "an exclusive scan needs an initial value");

  const auto place = [&](const Expr& i) { return how.reverse ? from.length() - 1 - i : i; };
  Rows rows = rows_of(from.read(), widened(to.types()));
  rows.at = [&, at = rows.at](const Expr& line, const Expr& i) { return at(line, place(i)); };
  scan_rows(
      s, rows, {how.op, initial, how.exclusive},
      [&](const Expr& line, const Expr& i, const Tuple& item) { to.put(line, place(i), item); });
  to.commit();
}

void find_extreme(Builder& builder, const View& source, const View& indices, const Views& values,
                  int axis, bool greatest) {
  const std::string what = greatest ? "T.argmax" : "T.argmin";
  Script s = script_for(builder, what, {{source, indices}, values});
  const Lines from(s, "the source of " + what, {source}, axis);
  const Lines to(s, "the result of " + what, joined({indices}, values));
  to.require_lines_of(from);
  require_indices(indices, from.length());
  from.read();
  const Rows pairs{from.count(),
                   from.length(),
                   {source.buffer->dtype, DType::U32},
                   [&](const Expr& line, const Expr& i) {
                     return joined(from.at(line, i), {cast(DType::U32, i)});
                   }};
  reduce_rows(s, pairs, extreme_pair(greatest),
              [&](const Expr& line, const Expr&, const Tuple& best) {
                to.put(line, i32(0), take<Expr>({best[1], best[0]}, 1 + values.size()));
              });
  to.commit();
}

void histogram(Builder& builder, const View& source, const View& counts, bool clears) {
  for (const View* view : {&source, &counts}) {
    if (is_integer(view->buffer->dtype)) continue;
    throw CompileError(SourceLoc(), "T.histogram needs tiles of integers, but '",
                       view->buffer->name, "' holds ", view->buffer->dtype);
  }
  Script s = script_for(builder, "T.histogram", {{source, counts}});
  const Lines from(s, "the source of T.histogram", {source});
  const Lines to(s, "the result of T.histogram", {counts});
  const Columns tally = s.shared("tally", {DType::I32}, to.count());
  from.read();
  if (!clears) to.read();
  s.parallel("bin", to.count(), [&](const Expr& bin) { s.store(tally, bin, {i32(0)}); });
  s.parallel("i", from.count(), [&](const Expr& i) {
    const Expr bin = s.let("bin", wide(from.at(i, i32(0))[0]));
    s.when(both(le(0, bin), lt(bin, to.count())), [&] {
      if (s.is_alone()) return s.store(tally, narrow(bin), {tally.at(narrow(bin)) + 1});
      s.atomic_add(tally.buffers[0], narrow(bin), i32(1));
    });
  });
  s.parallel("bin", to.count(), [&](const Expr& bin) {
    const Expr count = cast(counts.buffer->dtype, tally.at(bin));
    to.put(bin, i32(0), {clears ? count : to.at(bin, i32(0))[0] + count});
  });
  to.commit();
}

}  // namespace tw::primitives::tiles
