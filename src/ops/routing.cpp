#include "ops/routing.h"

#include <algorithm>
#include <bit>
#include <limits>

#include <functional>
#include <numeric>
#include "ops/copies.h"
#include "support/integer.h"
#include "tilewright/tiles.h"

namespace tilewright::ops {
namespace {

/// At most so many of an expert's tiles go side by side along its weights, and share them in L2.
constexpr int kTallestBand = 16;
enum Field : uint8_t { kExpert, kFirstTile, kTiles, kFields = 4 };

/// A block for each expert counts the choices of all, and then numbers its own. One more block
/// takes those that name none.
struct Route {
  int experts, choices, height;
  DType index;
  std::optional<DType> weight;
  int threads, round;  ///< A block looks at `round` choices at a time.

  auto operator<=>(const Route&) const = default;

  Function write() const {
    Builder b("route");
    const Value count = b.size("choices"), rows = b.size("rows");
    const Buffer Ids = b.tensor("Ids", index, {count});
    const Buffer Weights = b.tensor("Weights", weight.value_or(DType::Float32), {count});
    const Buffer RowOf = b.tensor("RowOf", DType::Int32, {count});
    const Buffer TokenOf = b.tensor("TokenOf", DType::Int32, {rows});
    const Buffer Scales = b.tensor("Scales", DType::Float32, {rows});
    const Buffer Starts = b.tensor("Starts", DType::Int32, {experts + 1});
    const Buffer Bands = b.tensor("Bands", DType::Int32, {b.size("tiles"), int{kFields}});
    const auto group_of = [&](const Value& id) {
      return cast(DType::Int32, select(id >= 0 && id < experts, id, experts));
    };
    const auto each = [&](const Value& first, const Value& end, const auto& body) {
      b.serial(first, end, round, [&](const Value& start) {
        b.parallel({round},
                   [&](const Value& i) { b.when(start + i < end, [&] { body(start + i); }); });
      });
    };

    b.kernel({experts + 1}, threads, [&](const Value& own) {
      const Buffer counts = b.shared("counts", DType::Int32, {experts + 1});
      b.fill(counts, 0);
      each(0, count, [&](const Value& i) { b.atomic(Atomic::Add, counts(group_of(Ids(i))), 1); });
      const Value first = tiles_before(b, counts, own);
      const Value tiles = ceildiv(counts(own), height);
      Starts(own) = first;

      const Element next = b.variable("next", DType::Int32, first * height);
      const auto number = [&](const Value& start) {
        const Buffer is_own = b.fragment("is_own", DType::Int32, {round});
        const Buffer ranks = b.shared("ranks", DType::Int32, {round});
        b.parallel({round}, [&](const Value& i) {
          is_own(i) = start + i < count && group_of(Ids(start + i)) == own;
        });
        tiles::scan(b, std::plus(), is_own, ranks);
        const Value before = next - 1;
        b.parallel({round}, [&](const Value& i) {
          b.when(is_own(i) != 0, [&] {
            const Value row = before + ranks(i);
            RowOf(start + i) = row;
            TokenOf(row) = (start + i) / choices;
            if (weight) Scales(row) = Weights(start + i);
          });
        });
        next += ranks(round - 1);
      };
      b.when_else(
          own < experts, [&] { b.serial(0, select(tiles > 0, count, 0), round, number); },
          [&] {
            each(0, count, [&](const Value& i) {
              const Value id = Ids(i);
              b.expect(id < experts, "'experts' names an expert that the weights do not have");
              b.when(group_of(id) == own, [&] { RowOf(i) = select(id < 0, kNoRow, kBadRow); });
            });
          });

      each(next, select(own < experts, (first + tiles) * height, 0), [&](const Value& row) {
        TokenOf(row) = kNoRow;
        if (weight) Scales(row) = 0;
      });
      const Value band = max(ceildiv(tiles, max(ceildiv(tiles, kTallestBand), 1)), 1);
      each(0, select(own < experts, tiles, 0), [&](const Value& tile) {
        const Value top = tile / band * band;
        Bands(first + tile, int{kExpert}) = own;
        Bands(first + tile, int{kFirstTile}) = first + top;
        Bands(first + tile, int{kTiles}) = min(band, tiles - top);
      });
    });
    return b.finish();
  }

  Value tiles_before(Builder& b, const Buffer& counts, const Value& own) const {
    const Buffer earlier = b.fragment("earlier", DType::Int32, counts.shape());
    const Buffer total = b.fragment("total", DType::Int32, {1});
    b.parallel(counts.shape(), [&](const Value& expert) {
      earlier(expert) = select(expert < own, ceildiv(counts(expert), height), 0);
    });
    b.reduce(Reduction::Sum, earlier, total);
    return total(0);
  }
};

struct GatherRows {
  DType from, to;
  std::optional<DType> weight;
  int terms, rows, columns;  ///< The last two are those of a tile.

  auto operator<=>(const GatherRows&) const = default;

  Function write() const {
    constexpr int kAtOnce = 8;
    Builder b("gather_rows");
    const Value count = b.size("count"), width = b.size("width");
    const Buffer From = strided(b, "From", from, {b.size("rows"), width});
    const Buffer Rows = b.tensor("Rows", DType::Int32, {count, terms});
    const Buffer Weights = b.tensor("Weights", weight.value_or(DType::Float32), {count, terms});
    const Buffer Out = strided(b, "Out", to, {count, width});
    const Values grid{ceildiv(width, columns), ceildiv(count, rows)};
    b.kernel(grid, 128, [&](const Value& column, const Value& block) {
      const Place corner{0, block * rows, column * columns};
      const auto term = [&](const Value& i, const Value& j, const Value& n) -> Value {
        const Value row = Rows(corner.row + i, n), x = From(row, corner.column + j);
        if (terms == 1 && !weight) return select(row == kBadRow, cast(from, kNan), x);
        const Value scale = weight ? cast(DType::Float32, Weights(corner.row + i, n)) : 1.0;
        return x * select(row >= 0, scale, select(row == kBadRow, kNan, 0));
      };
      const Buffer sums = b.fragment("sums", terms == 1 ? to : DType::Float32, {rows, columns});
      const int at_once = terms <= kAtOnce ? terms : std::gcd(terms, kAtOnce);
      if (terms > 1) b.fill(sums, 0);
      b.serial(terms / at_once, [&](const Value& round) {
        b.parallel(sums.shape(), [&](const Value& i, const Value& j) {
          Value sum = term(i, j, round * at_once);
          for (int n = 1; n < at_once; ++n) sum = sum + term(i, j, round * at_once + n);
          sums(i, j) = terms == 1 ? sum : sums(i, j) + sum;
        });
      });
      b.copy(sums, Out(corner.row, corner.column));
    });
    return b.finish();
  }

  static constexpr float kNan = std::numeric_limits<float>::quiet_NaN();
};

/// A token's row is read once, and written for each of its choices. Then a block for each expert
/// clears the rows that are left over.
struct SpreadRows {
  DType dtype;
  int experts, choices, height, columns;

  auto operator<=>(const SpreadRows&) const = default;

  Function write() const {
    Builder b("spread_rows");
    const Value tokens = b.size("tokens"), rows = b.size("rows"), width = b.size("width");
    const Buffer From = strided(b, "From", dtype, {tokens, width});
    const Buffer RowOf = b.tensor("RowOf", DType::Int32, {tokens, choices});
    const Buffer TokenOf = b.tensor("TokenOf", DType::Int32, {rows});
    const Buffer Starts = b.tensor("Starts", DType::Int32, {experts + 1});
    const Buffer Out = strided(b, "Out", dtype, {rows, width});
    b.kernel({ceildiv(width, columns), tokens}, 128, [&](const Value& column, const Value& token) {
      const Buffer held = b.fragment("held", dtype, {columns});
      b.copy(From(token, column * columns), held);
      b.serial(choices,
               [&](const Value& n) { b.copy(held, Out(RowOf(token, n), column * columns)); });
    });
    constexpr int kLines = 8;
    b.kernel({ceildiv(width, columns), height / kLines, experts}, 128,
             [&](const Value& column, const Value& part, const Value& expert) {
               const Value end = Starts(expert + 1);
               b.when(Starts(expert) < end, [&] {
                 b.parallel({kLines, columns}, [&](const Value& i, const Value& j) {
                   const Value row = (end - 1) * height + part * kLines + i;
                   b.when(TokenOf(row) == kNoRow, [&] { Out(row, column * columns + j) = 0; });
                 });
               });
             });
    return b.finish();
  }
};

/// Of a block's piece of a row.
int columns_for(const Tensor& rows) {
  constexpr int64_t kBytesOfBlock = 2048;
  return static_cast<int>(std::min<int64_t>(std::bit_ceil<uint64_t>(extent(rows, 1)),
                                            kBytesOfBlock / bytes(rows.dtype)));
}

std::optional<DType> dtype_of(const std::optional<Tensor>& t) {
  return t ? std::optional(published(t->dtype)) : std::nullopt;
}

Tensor flat(Call& call, const Tensor& t) { return merged(dense(call, t), 0, t.rank).value(); }

/// As many experts as can be have one row, and the other rows fill tiles.
int64_t most_tiles(int64_t choices, int64_t experts, int height) {
  const int64_t used = std::min(choices, experts);
  return used + (choices - used) / height;
}

}  // namespace

Routes::Routes(Call& call, const Tensor& ids, const std::optional<Tensor>& weights, int experts,
               int height)
    : height(height),
      rows(most_tiles(tw::product(shape_of(ids)), experts, height) * height),
      row_of(call.temporary(tw::DType::I32, shape_of(ids))),
      token_of(call.temporary(tw::DType::I32, {rows})),
      scales(weights ? std::optional(call.temporary(tw::DType::F32, {rows})) : std::nullopt),
      starts(call.temporary(tw::DType::I32, {experts + 1})),
      bands(call.temporary(tw::DType::I32, {rows / height, kFields})) {
  const bool is_few = tw::product(shape_of(ids)) <= 1024;
  call.run(Route{experts, compiled_size("experts", ids, 1), height, published(ids.dtype),
                 dtype_of(weights), is_few ? 128 : 512, is_few ? 256 : 4096},
           flat(call, ids), weights ? std::optional(flat(call, *weights)) : std::nullopt,
           flat(call, row_of), token_of, scales, starts, bands);
}

Tensor Routes::sorted(Call& call, const Tensor& tokens) const {
  const Tensor out = call.temporary(tokens.dtype, {rows, extent(tokens, 1)}, kLineBytes);
  call.run(SpreadRows{published(tokens.dtype), static_cast<int>(extent(starts, 0)) - 1,
                      static_cast<int>(extent(row_of, 1)), height, columns_for(tokens)},
           with_dense_rows(call, tokens), row_of, token_of, starts, out);
  return out;
}

ExpertTiles::ExpertTiles(Builder& b, int experts)
    : b_(b),
      experts_(experts),
      starts_(b.tensor("Starts", DType::Int32, {experts + 1})),
      bands_(b.tensor("Bands", DType::Int32, {b.size("tiles"), int{kFields}})) {}

void ExpertTiles::for_each(int n, const GemmTiling& tiling,
                           const std::function<void(const Place&)>& body) const {
  const int columns = static_cast<int>(tw::ceil_div(n, tiling.n));
  b_.kernel({bands_.shape()[0] * columns}, tiling.threads, [&](const Value& number) {
    b_.when(number < starts_(experts_) * columns, [&] {
      const auto field = [&](int which) -> Value { return bands_(number / columns, which); };
      const Value top = field(kFirstTile), band = max(field(kTiles), 1);
      const Value within = max(number - top * columns, 0);
      body({field(kExpert), max(top + within % band, 0) * tiling.m, within / band * tiling.n});
    });
  });
}

void gather_rows(Call& call, const Tensor& from, const Tensor& rows,
                 const std::optional<Tensor>& weights, const Tensor& out) {
  if (out.empty()) return;
  const int terms = compiled_size("experts", rows, 1), columns = columns_for(out);
  const int height = std::max(4 / terms, 1) * std::max(512 / columns, 1);
  call.run(GatherRows{published(from.dtype), published(out.dtype), dtype_of(weights), terms, height,
                      columns},
           with_dense_rows(call, from), rows, dense(call, weights), out);
}

}  // namespace tilewright::ops
