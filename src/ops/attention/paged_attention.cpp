/// Attention over pages: from what a caller gives to the programs.

#include <bit>

#include "ops/attention/decoding.h"
#include "ops/attention/forms.h"
#include "ops/attention/operands.h"
#include "ops/attention/score_arguments.h"
#include "ops/copies.h"

namespace tilewright::ops {
namespace {

/// A sequence whose queries and heads make more rows is bound by arithmetic.
constexpr int kMostDecodedRows = 64;

/// Operands that have been checked. `q` and `out` are (tokens, heads, size).
struct Paged {
  Tensor q, k;
  std::optional<Tensor> v;
  Tensor out, table, lengths;
  std::optional<Tensor> starts;
  int64_t most_queries;

  int64_t batch() const { return extent(lengths, 0); }
  int64_t group() const { return extent(q, 1) / extent(k, 1); }
  PageForm pages() const { return {compiled_size("k_cache", k, 2), published(table.dtype)}; }
};

DecodingTiles tiles_for_latents(const Processor& processor, const Paged& p) {
  const int64_t size = extent(p.q, 2), element = bytes(p.q.dtype);
  const int heads = static_cast<int>(extent(p.q, 1));
  if (!processor.gpu) return {std::min(heads, 64), 64, 1};
  const int most_rows = element == 4 ? 8 : heads > 16 && processor.has_wgmma() ? 64 : 16;
  for (const int stages : {2, 1}) {
    for (const int rows : {most_rows, std::min(most_rows, 16)}) {
      for (const int keys : {64, 32, 16}) {
        const int64_t held = ((rows + stages * keys) * size + int64_t{rows} * keys) * element;
        if (held + 2048 <= processor.gpu->shared_bytes_per_block)
          return {rows, keys, stages, rows == 64 ? 256 : 4 * keys};
      }
    }
  }
  refuse("'q' has heads of size ", size, ", which are too large for ", processor.gpu->arch);
}

DecodingTiles tiles_for(const Processor& processor, const Paged& p) {
  if (const auto& t = overruling_attention_tiles)
    return {t->queries, t->keys, t->stages, t->threads};
  if (!p.v) return tiles_for_latents(processor, p);
  // The order of a row's sums follows from the tiles, which must then ignore the other queries.
  const int64_t rows =
      processor.is_batch_invariant && p.starts ? kMostDecodedRows : p.most_queries * p.group();
  if (!processor.gpu) return {static_cast<int>(std::min<int64_t>(rows, kMostDecodedRows)), 64, 1};
  const int64_t size = extent(p.q, 2);
  const int tile_bytes = p.pages().has_strays(64) && processor.has_wgmma() ? 16384 : 8192;
  const auto row_bytes = static_cast<int>(std::bit_ceil<uint64_t>(size * bytes(p.k.dtype)));
  const int keys = std::clamp(tile_bytes / row_bytes, 16, 64);
  if (bytes(p.q.dtype) == 4) return {static_cast<int>(std::min<int64_t>(rows, 8)), keys, 3};
  if (rows > 32 && processor.has_wgmma() && size % 16 == 0 && size <= kLargestHead)
    return {64, keys, 3};
  return {rows > 16 && size <= 128 && keys == 64 ? 32 : 16, keys, 3, std::min(4 * keys, 128)};
}

/// How many it takes to keep memory busy. Threads that gather need more than TMA.
int64_t blocks_at_once(const Processor& processor, const Paged& p, const DecodingTiles& tiles) {
  if (!processor.gpu || !p.v) return processor.units;
  const bool uses_tma = processor.has_wgmma() && p.pages().has_strays(tiles.keys);
  const int64_t staged = extent(p.q, 2) * bytes(p.k.dtype) * 2 * tiles.stages * tiles.keys;
  const int64_t wanted = (uses_tma ? 96 : 192) * int64_t{1024} / staged;
  const int64_t widened = p.k.dtype == p.q.dtype ? 0 : tiles.keys;
  const int64_t others = (tiles.rows + widened) * extent(p.q, 2) * bytes(p.q.dtype) + 4096;
  const int64_t fitting = processor.gpu->shared_bytes_per_sm / (staged + others);
  return processor.units * std::clamp<int64_t>(std::min(wanted, fitting), 1, 4);
}

void decode(Call& call, const Paged& p, const ScoreArguments& arguments) {
  const Processor& processor = call.processor();
  const DecodingTiles tiles = tiles_for(processor, p);
  const int64_t kv_heads = extent(p.k, 1), rows = p.most_queries * p.group();
  const int64_t steps = tw::ceil_div(extent(p.table, 1) * extent(p.k, 2), tiles.keys);
  const DivisionArguments division =
      divide(call, p.batch(), steps, kv_heads * tw::ceil_div(rows, tiles.rows),
             blocks_at_once(processor, p, tiles), !p.v && processor.gpu);
  std::optional<Tensor> parts, starts;
  if (division.sharing != Sharing::None) {
    parts = call.temporary(tw::DType::F32,
                           {division.slots, kv_heads, rows, extent(p.out, 2) + Decode::kMargin});
  }
  if (p.starts) starts = as_column(call, *p.starts);
  const bool has_many_parts =
      !processor.is_batch_invariant &&
      division.parts > (division.sharing == Sharing::Evenly ? 16 * p.batch() : 8);
  arguments.run(Decode{published(p.q.dtype),
                       published(p.k.dtype),
                       compiled_size("q", p.q, 1),
                       static_cast<int>(kv_heads),
                       compiled_size("q", p.q, 2),
                       static_cast<int>(extent(p.out, 2)),
                       !p.v,
                       p.most_queries == 1,
                       has_many_parts,
                       p.pages(),
                       tiles,
                       {division.sharing, tiles.keys, starts.has_value()},
                       arguments.form()},
                p.q, p.k, p.v, p.out, parts, as_column(call, p.table), as_column(call, p.lengths),
                starts, p.most_queries, division.least_steps, division.most_parts, division.parts,
                division.places, division.firsts);
}

/// The sequences with more queries, and the rows of none.
void prefill(Call& call, const Paged& p, int64_t longest, const ScoreArguments& arguments) {
  const ScoreForm& scores = arguments.form();
  const int size = static_cast<int>(extent(p.q, 2));
  const int64_t tokens = extent(p.q, 0);
  const int64_t queries = std::clamp<int64_t>(longest > 0 ? longest : tokens, 1, tokens);
  const Workload work{extent(p.q, 1) * (tokens / queries),
                      queries,
                      std::max(extent(p.table, 1) * extent(p.k, 2), queries),
                      size,
                      size,
                      bytes(p.q.dtype),
                      bytes(p.k.dtype),
                      p.k.dtype != p.q.dtype,
                      true,
                      burden_of(scores)};
  const AttentionTiles tiles = forward_tiles(call.processor(), work);
  const Tensor plan = plan_tiles(call, {"q_starts", dense(call, p.starts.value()), tokens}, {},
                                 tiles.queries, true);
  const DType dtype = published(p.q.dtype);
  const std::optional<Tensor> none;
  arguments.run(Forward{{dtype, size, size, true, false, call.processor().gpu.has_value(), scores},
                        tiles,
                        published(p.k.dtype),
                        dtype,
                        false,
                        false,
                        p.pages()},
                as_one_sequence(p.q), p.k, p.v, as_one_sequence(p.out), none, plan, none,
                as_column(call, p.table), as_column(call, p.lengths), p.most_queries);
}

void require_paging(const Paging& paging, int64_t batch) {
  require_dtype("block_table", paging.table, kIndices);
  require_shape("block_table", paging.table, {batch, kAny});
  require("lengths", paging.lengths, {batch}, paging.table.dtype);
}

}  // namespace

void paged_attention(Caller& caller, const Qkv& operands, const Paging& paging,
                     const Scoring& scoring) {
  const auto& [q, k, v, starts, unused, longest] = operands;
  require_dtype("q", q, kFloats);
  const bool has_several = q.rank == 4 && !starts;
  require_shape("q", q, Shape(has_several ? 4 : 3, kAny));
  const int64_t heads = extent(q, -2), size = extent(q, -1);
  if (!is_float8(k.dtype)) require_dtype("k_cache", k, std::array{q.dtype});
  require_shape("k_cache", k, {kAny, kAny, kAny, size});
  require("v_cache", v, shape_of(k), k.dtype);
  if (starts) require_starts(*starts), require_head_size("q", q);
  const int64_t batch = starts ? extent(*starts, 0) - 1 : extent(q, 0), kv_heads = extent(k, 1);
  require_paging(paging, batch);
  if (kv_heads == 0 || heads % kv_heads != 0)
    refuse("'q' has ", heads, " heads, which is no multiple of the caches' ", kv_heads);
  require_pages("k_cache", k, extent(k, 2));
  require_pages("v_cache", v, extent(k, 2));
  if (scoring.dropout != 0) refuse("paged attention has no dropout");

  Call call(caller, with_inputs_of(scoring, {{"q", q},
                                             {"k_cache", k},
                                             {"v_cache", v},
                                             {"block_table", paging.table},
                                             {"lengths", paging.lengths},
                                             {"q_starts", starts}}));
  const ScoreArguments arguments(call, scoring, {batch, heads, kv_heads}, size);
  const Tensor out = writable_merged("out", call.result(q.dtype, shape_of(q)), 0, q.rank - 2);
  if (out.empty()) return;
  int64_t most_queries = has_several ? extent(q, 1) : 1;
  if (starts) {
    most_queries = std::max<int64_t>(kMostDecodedRows / (heads / kv_heads), 1);
    if (longest > 0 && !call.processor().is_batch_invariant)
      most_queries = std::min(most_queries, longest);
  }
  const Paged p{with_dense_rows(call, merged(call, q, 0, q.rank - 2)),
                k,
                v,
                out,
                paging.table,
                paging.lengths,
                starts,
                most_queries};
  if (batch > 0) decode(call, p, arguments);
  if (starts) prefill(call, p, longest, arguments);
}

void mla_decode(Caller& caller, const Tensor& q, const Tensor& cache, const Paging& paging,
                double scale, int64_t value_size) {
  require_dtype("q", q, kFloats);
  require_shape("q", q, {kAny, kAny, kAny});
  const int64_t batch = extent(q, 0), heads = extent(q, 1), size = extent(q, 2);
  require("cache", cache, {kAny, kAny, size}, q.dtype);
  require_paging(paging, batch);
  require_pages("cache", cache, extent(cache, 1));
  if (value_size < 1 || value_size >= size)
    refuse("'value_size' is ", value_size, ", but must be from 1 to ", size - 1);

  Call call(
      caller,
      {{"q", q}, {"cache", cache}, {"block_table", paging.table}, {"lengths", paging.lengths}});
  const ScoreArguments arguments(call, {.scale = scale}, {batch, heads, 1}, size);
  const Tensor out = call.result(q.dtype, {batch, heads, value_size});
  require_writable("out", out);
  if (out.empty()) return;
  decode(
      call,
      {with_dense_rows(call, q), with_axis(cache, 1), {}, out, paging.table, paging.lengths, {}, 1},
      arguments);
}

}  // namespace tilewright::ops
