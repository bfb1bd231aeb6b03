#include "ops/attention/pages.h"

#include "ops/attention/score_arguments.h"
#include "ops/copies.h"

namespace tilewright::ops {
namespace {

constexpr const char* kLacksPage = "'block_table' names a page that the cache lacks";

struct Append {
  int heads, size;
  DType dtype, cache_dtype, position_dtype;
  PageForm pages;
  bool has_k_scale, has_v_scale;

  auto operator<=>(const Append&) const = default;

  Function write() const {
    Builder b("append_to_cache");
    const Value batch = b.size("batch"), length = b.size("length"), count = b.size("pages");
    const Value listed = b.size("listed");
    struct Operand {
      Buffer New, Cache, Scale;
      bool has_scale;
    };
    const auto declare = [&](const std::string& name, bool has_scale) {
      return Operand{strided(b, name, dtype, {batch, heads, length, size}),
                     strided(b, name + "Cache", cache_dtype, {count, heads, pages.page_size, size}),
                     b.tensor(name + "Scale", DType::Float32, {b.size("scales")}), has_scale};
    };
    const std::array both{declare("K", has_k_scale), declare("V", has_v_scale)};
    const Buffer Table = b.tensor("Table", pages.index, {batch * listed, 1});
    const Buffer Positions = b.tensor("Positions", position_dtype, {batch * length, 1});

    b.kernel({length, batch}, 128, [&](const Value& t, const Value& sequence) {
      std::vector<Buffer> held;
      for (const Operand& operand : both) {
        const Buffer& tile = held.emplace_back(b.fragment("held", cache_dtype, {heads, size}));
        b.parallel(tile.shape(), [&](const Value& h, const Value& j) {
          const Value x = operand.New(sequence, h, t, j);
          tile(h, j) =
              operand.has_scale ? x / operand.Scale(min(h, operand.Scale.shape()[0] - 1)) : x;
        });
      }
      const Value position = Positions(sequence * length + t, 0);
      const Value is_listed = position / pages.page_size < listed;
      b.expect(is_listed, "'positions' has one that is beyond 'block_table'");
      b.when(position >= 0 && is_listed, [&] {
        const Value page = Table(sequence * listed + position / pages.page_size, 0);
        b.expect(0 <= page && page < count, kLacksPage);
        for (size_t i = 0; i < both.size(); ++i)
          b.copy(held[i], both[i].Cache.slice({page, {}, position % pages.page_size, {}}));
      });
    });
    return b.finish();
  }
};

}  // namespace

PageTable::PageTable(Builder& builder, const PageForm& form)
    : b(builder),
      form(form),
      batch(b.size("sequences")),
      listed(b.size("listed")),
      Table(b.tensor("Table", form.index, {batch * listed, 1})),
      Lengths(b.tensor("Lengths", form.index, {batch, 1})) {}

Value PageTable::length_of(const Value& sequence) const {
  return b.let("length",
               cast(DType::Int32, min(max(Lengths(sequence, 0), 0), listed * form.page_size)));
}

void Pages::load(const Span& tokens, const Buffer& tile, const Source& source) const {
  Builder& b = table_.b;
  const PageForm& form = table_.form;
  const int run = form.has_strays(tokens.count) ? form.run_in(tokens.count) : 1;
  const auto page_of = [&](const Value& token) {
    const Value page = table_.Table(sequence_ * table_.listed + token / form.page_size, 0);
    return form.index == DType::Int32 ? page : cast(DType::Int32, min(max(page, -1), INT32_MAX));
  };
  if (run == tokens.count)
    return b.copy(source(page_of(tokens.first), tokens.first % form.page_size, 0), tile);
  b.parallel(tile.shape(), [&](const Value& i, const Value& j) {
    const Value first = tokens.first + i / run * run;
    tile(i, j) =
        select(seen_.begin < first + run && first < seen_.end,
               source(page_of(first), first % form.page_size + i % run, j), cast(tile.dtype(), 0));
  });
}

Value Pages::check(const Range& tokens, const Value& pages, int threads) const {
  Builder& b = table_.b;
  const int page_size = table_.form.page_size;
  const Value first = max(tokens.begin, seen_.begin) / page_size;
  const Value end = ceildiv(min(tokens.end, seen_.end), page_size);
  const Buffer strays = b.reducer("strays", DType::Int32, {1}, Reduction::Sum);
  b.fill(strays, 0);
  b.serial(ceildiv(end - first, threads), [&](const Value& turn) {
    b.parallel({threads}, [&](const Value& i) {
      const Value entry = first + turn * threads + i;
      b.when(entry < end, [&] {
        const Value page = table_.Table(sequence_ * table_.listed + entry, 0);
        strays(0) += cast(DType::Int32, page < 0 || page >= pages);
      });
    });
  });
  const Value fits = table_.Lengths(sequence_, 0) == table_.length_of(sequence_);
  b.expect(fits, "'lengths' has one that is negative, or beyond 'block_table'");
  b.expect(strays(0) == 0, kLacksPage);
  return fits && strays(0) == 0;
}

Range tokens_seen(const Scores& scores, const Value& length, const Value& queries) {
  return {scores.form.has_window ? max(length - queries - scores.window + 1, 0) : 0, length};
}

void require_pages(std::string_view name, const Tensor& cache, int64_t page_size) {
  if (page_size == 0)
    refuse('\'', name, "' has shape ", shown(shape_of(cache)), ", but a page must hold a token");
  require_writable(name, cache);
}

Tensor as_column(Call& call, const Tensor& indices) {
  return with_axis(merged(dense(call, indices), 0, indices.rank).value(), 1);
}

void append_to_cache(Caller& caller, const Tensor& k, const Tensor& v, const Tensor& table,
                     const Tensor& positions, const std::optional<Tensor>& k_scale,
                     const std::optional<Tensor>& v_scale) {
  require_dtype("k", k, kFloatsOrBytes);
  require_shape("k", k, {kAny, kAny, kAny, kAny});
  require("v", v, shape_of(k), k.dtype);
  const int heads = compiled_size("k", k, 1), size = compiled_size("k", k, 3);
  const Tensor given = caller.results[0].value();
  if (!is_float8(given.dtype)) require_dtype("k_cache", given, std::array{k.dtype});
  require_shape("k_cache", given, {kAny, heads, kAny, size});
  require_dtype("block_table", table, kIndices);
  require_shape("block_table", table, {extent(k, 0), kAny});
  require_dtype("positions", positions, kIndices);
  require_shape("positions", positions, {extent(k, 0), extent(k, 2)});

  Call call(caller, {{"k", k},
                     {"v", v},
                     {"block_table", table},
                     {"positions", positions},
                     {"k_scale", k_scale},
                     {"v_scale", v_scale}});
  const Tensor k_cache = call.result(given.dtype, shape_of(given), "k_cache");
  const Tensor v_cache = call.result(given.dtype, shape_of(given), "v_cache");
  require_pages("k_cache", k_cache, extent(given, 2));
  require_pages("v_cache", v_cache, extent(given, 2));
  const auto checked = [&](std::string_view name, const std::optional<Tensor>& scale) {
    return scale ? std::optional(scales_for_heads(call, name, *scale, heads)) : std::nullopt;
  };
  const std::array scales{checked("k_scale", k_scale), checked("v_scale", v_scale)};
  if (k.empty()) return;
  call.run(Append{heads,
                  size,
                  published(k.dtype),
                  published(given.dtype),
                  published(positions.dtype),
                  {compiled_size("k_cache", given, 2), published(table.dtype)},
                  k_scale.has_value(),
                  v_scale.has_value()},
           with_dense_rows(call, k), k_cache, scales[0], with_dense_rows(call, v), v_cache,
           scales[1], as_column(call, table), as_column(call, positions));
}

}  // namespace tilewright::ops
