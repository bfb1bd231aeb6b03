#include "ops/attention/block_mask.h"

#include "ir/traverse.h"
#include "ops/copies.h"
#include "support/integer.h"
#include "tilewright/tiles.h"

namespace tilewright::ops {
namespace {

constexpr int kCell = 64;
constexpr int kShows = 1, kHides = 2;

Buffer declare_cells(Builder& b) {
  return b.tensor("Cells", DType::UInt8,
                  {b.size("sequences"), b.size("heads"), b.size("rows"), b.size("columns")});
}

/// An axis along which the mask does not change has one cell.
Shape shape_of_cells(const Mods& mods, const ScoreExtents& extents) {
  const auto along = [&](Mods::Parameter parameter, int64_t count) {
    return uses(mods.mask(), Mods::parameter(parameter)) ? count : 1;
  };
  return {along(Mods::Batch, extents.sequences), along(Mods::Head, extents.heads),
          along(Mods::Query, tw::ceil_div(extents.queries, kCell)),
          tw::ceil_div(extents.keys, kCell)};
}

struct FindCells {
  ScoreForm form;

  auto operator<=>(const FindCells&) const = default;

  explicit FindCells(const ScoreForm& given) : form{.sinks = given.sinks, .mods = given.mods} {}

  Function write() const {
    constexpr int kAcross = 8;
    Builder b("find_block_mask");
    const Buffer Cells = declare_cells(b);
    const Value queries = b.scalar("queries", DType::Int32), keys = b.scalar("keys", DType::Int32);
    const Scores scores(b, form);
    const Values shape = Cells.shape();

    const Values grid{ceildiv(shape[3], kAcross), shape[2], shape[0] * shape[1]};
    b.kernel(grid, 128, [&](const Value& strip, const Value& row, const Value& matrix) {
      const Value sequence = b.let("sequence", matrix / shape[1]);
      const Value h = matrix - sequence * shape[1];
      const Head head(scores, {sequence, h, 0, queries, keys});
      const Span down{row * kCell, kCell}, across{strip * (kAcross * kCell), kAcross * kCell};
      const Value height = min(queries - down.first, kCell);
      const Buffer shown = b.fragment("shown", DType::Int32, {kAcross, kCell});
      const Buffer sums = b.fragment("sums", DType::Int32, {kAcross});
      b.fill(shown, 0);
      b.serial(select(head.may_show(down, across), height, 0), [&](const Value& i) {
        b.parallel(shown.shape(), [&](const Value& cell, const Value& j) {
          const Value key = across.first + cell * kCell + j;
          shown(cell, j) += cast(DType::Int32, key < keys && !head.hides(down.first + i, key));
        });
      });
      b.reduce(Reduction::Sum, shown, sums);
      b.parallel({kAcross}, [&](const Value& cell) {
        const Value column = strip * kAcross + cell;
        const Value all = height * min(keys - column * kCell, kCell);
        Cells(sequence, h, row, column) =
            select(sums(cell) > 0, kShows, 0) | select(sums(cell) < all, kHides, 0);
      });
    });
    return b.finish();
  }
};

struct ListTiles {
  bool causal, has_window;
  int queries, keys;
  Listed listed;

  auto operator<=>(const ListTiles&) const = default;

  Function write() const {
    constexpr int kThreads = 128;
    Builder b("list_tiles");
    const Buffer Cells = declare_cells(b), Lists = declare_lists(b);
    const Value m = b.scalar("queries", DType::Int32), n = b.scalar("keys", DType::Int32);
    const ScoreForm band{.causal = causal, .has_window = has_window};
    const Scores scores(b, band);
    const Values shape = Lists.shape();
    const Value others = shape[3] - 1;

    b.kernel({shape[2], shape[1], shape[0]}, kThreads,
             [&](const Value& own, const Value& h, const Value& sequence) {
               const Head head(scores, {sequence, h, 0, m, n});
               const auto state_of = [&](const Value& other) {
                 const Span down{(listed == Listed::Keys ? own : other) * queries, queries};
                 const Span across{(listed == Listed::Keys ? other : own) * keys, keys};
                 const Value is_cut = head.may_hide(down, across) || down.first + queries > m ||
                                      across.first + keys > n;
                 const Value state =
                     cells_under(Cells, sequence, h, down, across) | select(is_cut, kHides, 0);
                 return select(other < others && head.may_show(down, across), state, 0);
               };
               const Buffer states = b.fragment("states", DType::Int32, {kThreads});
               const Buffer places = b.fragment("places", DType::Int32, {kThreads});
               const Buffer length = b.fragment("length", DType::Int32, {1});
               const Buffer more = b.fragment("more", DType::Int32, {1});
               b.fill(length, 0);
               b.serial(ceildiv(others, kThreads), [&](const Value& turn) {
                 b.parallel({kThreads}, [&](const Value& i) {
                   states(i) = state_of(turn * kThreads + i);
                   places(i) = states(i) & kShows;
                 });
                 b.reduce(Reduction::Sum, places, more);
                 tiles::scan(
                     b, [](const Value& x, const Value& y) { return x + y; }, places, places);
                 b.parallel({kThreads}, [&](const Value& i) {
                   b.when((states(i) & kShows) != 0, [&] {
                     Lists(sequence, h, own, length(0) + places(i)) =
                         (turn * kThreads + i) * 2 + states(i) / kHides;
                   });
                 });
                 length(0) += more(0);
               });
               Lists(sequence, h, own, 0) = length(0);
             });
    return b.finish();
  }

  static Value cells_under(const Buffer& Cells, const Value& sequence, const Value& h,
                           const Span& down, const Span& across) {
    const auto touched = [&](const Span& span, int axis) {
      Values cells;
      for (int offset = 0; offset < span.count - 1 + kCell; offset += kCell) {
        const Value at = span.first + std::min(offset, span.count - 1);
        if (offset < span.count || span.count % kCell != 0)
          cells.push_back(min(at / kCell, Cells.shape()[axis] - 1));
      }
      return cells;
    };
    Value state = 0;
    for (const Value& row : touched(down, 2)) {
      for (const Value& column : touched(across, 3))
        state = state | cast(DType::Int32, Cells(sequence, h, row, column));
    }
    return state;
  }
};

}  // namespace

Buffer declare_lists(Builder& b) {
  return b.tensor(
      "Lists", DType::Int32,
      {b.size("listed_sequences"), b.size("listed_heads"), b.size("lists"), b.size("entries")});
}

TileList::TileList(const Buffer& Lists, const Value& sequence, const Value& head, const Value& tile)
    : Lists_(Lists),
      sequence_(min(sequence, Lists.shape()[0] - 1)),
      head_(min(head, Lists.shape()[1] - 1)),
      tile_(tile) {}

Value TileList::length() const { return Lists_(sequence_, head_, tile_, 0); }

std::pair<Value, Value> TileList::at(const Value& step) const {
  // No length has more tiles, and the bound keeps their places within int32.
  constexpr int kMostTiles = (1 << 22) - 1;
  const Value entry = Lists_(sequence_, head_, tile_, step + 1);
  return {entry >> 1 & kMostTiles, (entry & 1) != 0};
}

std::optional<Tensor> cells_of(Call& call, const Scoring& scoring, const ScoreArguments& arguments,
                               const ScoreExtents& extents) {
  if (extents.keys == kAny || scoring.mods.has_linear_mask()) return std::nullopt;
  const Shape shape = shape_of_cells(scoring.mods, extents);
  if (scoring.cells) {
    require("block_mask", *scoring.cells, shape, tw::DType::U8);
    return dense(call, *scoring.cells);
  }
  // A CPU's tiles are so large that few could be skipped, and it would compile two kernels more.
  if (!call.processor().gpu && (extents.keys <= 256 || extents.queries <= 16)) return std::nullopt;
  const Tensor cells = call.temporary(tw::DType::U8, shape);
  arguments.run(FindCells(arguments.form()), cells, extents.queries, extents.keys);
  return cells;
}

std::optional<Tensor> list_tiles(Call& call, const std::optional<Tensor>& cells,
                                 const ScoreArguments& arguments, const ScoreExtents& extents,
                                 const AttentionTiles& tiles, Listed listed) {
  if (!cells) return std::nullopt;
  int64_t own = tw::ceil_div(extents.queries, tiles.queries);
  int64_t others = tw::ceil_div(extents.keys, tiles.keys);
  if (listed == Listed::Queries) std::swap(own, others);
  const Tensor lists =
      call.temporary(tw::DType::I32, {extent(*cells, 0), extent(*cells, 1), own, 1 + others});
  const ScoreForm& form = arguments.form();
  arguments.band().run(ListTiles{form.causal, form.has_window, tiles.queries, tiles.keys, listed},
                       *cells, lists, extents.queries, extents.keys);
  return lists;
}

void block_mask(Caller& caller, const Tensor& q, const Tensor& k, const Scoring& scoring) {
  require_shape("q", q, {kAny, kAny, kAny, kAny});
  require_shape("k", k, {extent(q, 0), kAny, kAny, kAny});
  if (!scoring.mods.mask()) refuse("a block mask needs a 'mask_mod'");
  const ScoreExtents extents{extent(q, 0), extent(q, 1), extent(k, 1), extent(q, 2), extent(k, 2)};
  Call call(caller, with_inputs_of(scoring, {{"q", q}, {"k", k}}));
  const ScoreArguments arguments(call, scoring, extents, 1);
  const Tensor cells = call.result(tw::DType::U8, shape_of_cells(scoring.mods, extents));
  if (!cells.is_dense()) refuse("'out' must be dense");
  arguments.run(FindCells(arguments.form()), cells, extents.queries, extents.keys);
}

}  // namespace tilewright::ops
