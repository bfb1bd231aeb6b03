/// Weights that keep two of every four terms.

#include <algorithm>
#include <bit>

#include "ops/copies.h"
#include "ops/dense_product.h"
#include "support/integer.h"

namespace tilewright::ops {
namespace {

constexpr int kTermsOfWord = 16;
constexpr std::array kHalves{tw::DType::F16, tw::DType::BF16};

struct Sparsify {
  DType dtype;

  auto operator<=>(const Sparsify&) const = default;

  Function write() const {
    constexpr int kRows = 8, kWords = 32;
    Builder b("sparsify");
    const Value n = b.size("N"), words = b.size("words");
    const Buffer W = strided(b, "W", dtype, {n, words * kTermsOfWord});
    const Buffer Kept = strided(b, "Values", dtype, {n, words * (kTermsOfWord / 2)});
    const Buffer Metadata = strided(b, "Metadata", DType::Int16, {n, words});
    b.kernel({ceildiv(words, kWords), ceildiv(n, kRows)}, 256, [&](const Value& x, const Value& y) {
      b.parallel({kRows, kWords}, [&](const Value& i, const Value& j) {
        const Value row = y * kRows + i, word = x * kWords + j;
        Value nibbles = 0;
        for (int nibble = 0; nibble < 4; ++nibble) {
          const Value group = word * 4 + nibble;
          const Value nibble_bits =
              two_largest(b, [&](int place) { return W(row, group * 4 + place); });
          Kept(row, group * 2) = W(row, group * 4 + nibble_bits % 4);
          Kept(row, group * 2 + 1) = W(row, group * 4 + nibble_bits / 4);
          nibbles = nibbles + nibble_bits * (1 << 4 * nibble);
        }
        Metadata(row, word) = cast(DType::Int16, nibbles);
      });
    });
    return b.finish();
  }

  /// Their places, as a nibble. NaN counts as largest, and of equals the earlier is kept.
  static Value two_largest(Builder& b, const std::function<Value(int)>& term) {
    Values sizes, is_kept;
    for (int place = 0; place < 4; ++place)
      sizes.push_back(cast(DType::Int32, reinterpret(DType::UInt16, term(place))) % 0x8000 * 4 -
                      place);
    for (const Value& own : sizes) {
      Value larger = 0;
      for (const Value& other : sizes) larger = larger + select(other > own, 1, 0);
      is_kept.push_back(b.variable("is_kept", DType::Bool, larger < 2));
    }
    return select(is_kept[0], 0, select(is_kept[1], 1, 2)) +
           4 * select(is_kept[3], 3, select(is_kept[2], 2, 1));
  }
};

/// Tensor cores take the sparse operand on the left, so a tile's rows are those of the weights.
struct SparseLinear {
  EpilogueForm epilogue;
  GemmTiling tiling;

  auto operator<=>(const SparseLinear&) const = default;

  Function write() const {
    Builder b("sparse_linear");
    const DType dtype = epilogue.dtype;
    const Value m = b.size("M"), n = b.size("N"), words = b.size("words"), k = words * kTermsOfWord;
    const Factor x = Storage().declare(b, "X", dtype, 1, m, k);
    const Factor kept = Storage().declare(b, "Values", dtype, 1, n, words * (kTermsOfWord / 2));
    const Factor metadata = Storage().declare(b, "Metadata", DType::Int16, 1, n, words);
    const Store store = epilogue.declare(b, {m, n});
    for_each_tile(b, 1, n, m, tiling, [&](const Place& corner) {
      const Buffer sums = b.fragment("sums", DType::Float32, {tiling.m, tiling.n});
      b.fill(sums, 0);
      b.pipelined(ceildiv(k, tiling.k), {tiling.stages, tiling.splits}, [&](const Value& step) {
        const Buffer e = metadata.load({0, corner.row, step, tiling.m, tiling.k / kTermsOfWord});
        const Buffer w = kept.load({0, corner.row, step, tiling.m, tiling.k / 2});
        const Buffer tokens = x.load({0, corner.column, step, tiling.n, tiling.k});
        b.gemm(w, tokens, sums, {.transpose_b = true, .metadata = e});
      });
      b.parallel({tiling.n, tiling.m}, [&](const Value& i, const Value& j) {
        store({0, corner.column + i, corner.row + j}, sums(j, i));
      });
    });
    return b.finish();
  }
};

/// With many rows, shared memory sets the pace: it takes a tile in, and gives B out again for each
/// instruction.
GemmTiling tiling_for(const Processor& processor, int64_t m, int64_t n) {
  const int few = static_cast<int>(std::bit_ceil<uint64_t>(std::clamp<int64_t>(m, 16, 64)));
  if (!processor.gpu) return {64, processor.is_batch_invariant ? 64 : few, 256};
  if (!processor.has_wgmma()) return {64, few, 128, 3};
  const int splits = processor.is_batch_invariant ? 1 : 2;
  if (m <= 64)
    return {64,  few,
            256, few < 64 ? 5 : 4,
            128, tw::ceil_div(n, 64) * 2 <= processor.units ? splits : 1};
  const GemmTiling candidates[] = {{64, 128, 128, 5, 128, splits},
                                   {128, 128, 128, 4, 256, 1, 2},
                                   {192, 160, 128, 3, 384, 1, 2},
                                   {256, 128, 128, 3, 256},
                                   {256, 192, 128, 2, 256, 1, 2}};
  return std::ranges::min(candidates, {}, [&](const GemmTiling& t) {
    constexpr int kBesideTheLoop = 16;
    const int64_t blocks =
        tw::round_up(tw::ceil_div(n, t.m), t.cluster_m) * tw::ceil_div(m, t.n) * t.splits;
    const int kilobytes = t.m / 8 + t.n / 4 + t.m / 16 * (2 + t.n / 16);
    return tw::ceil_div(blocks, processor.units) * (kilobytes / t.splits + kBesideTheLoop);
  });
}

}  // namespace

void sparsify(Caller& caller, const Tensor& weight) {
  require_dtype("weight", weight, kHalves);
  require_shape("weight", weight, {kAny, kAny});
  const int64_t n = extent(weight, 0), k = extent(weight, 1);
  if (k % kTermsOfWord != 0)
    refuse("'weight' has rows of ", k, " terms, but needs a multiple of ", kTermsOfWord);
  Call call(caller, {{"weight", weight}});
  const Tensor kept = writable_matrix("values", call.result(weight.dtype, {n, k / 2}, "values"));
  const Tensor metadata =
      writable_matrix("metadata", call.result(tw::DType::I16, {n, k / kTermsOfWord}, "metadata"));
  if (!kept.empty())
    call.run(Sparsify{published(weight.dtype)}, with_dense_rows(call, weight), kept, metadata);
}

void sparse_linear(Caller& caller, const Tensor& x, const Tensor& values, const Tensor& metadata,
                   const Extras& extras) {
  require_rows("x", x, kHalves);
  const int64_t k = extent(x, -1);
  if (k % kTermsOfWord != 0)
    refuse("'x' has rows of ", k, " terms, but needs a multiple of ", kTermsOfWord);
  require("values", values, {kAny, k / 2}, x.dtype);
  const int64_t n = extent(values, 0);
  require("metadata", metadata, {n, k / kTermsOfWord}, tw::DType::I16);
  Shape shape = shape_of(x);
  shape.back() = n;
  Call call(caller, {{"x", x},
                     {"values", values},
                     {"metadata", metadata},
                     {"bias", extras.bias},
                     {"residual", extras.residual, Call::Input::MayBeResult}});
  const Destination to = rows_with(call, extras, x.dtype, shape);
  if (to.c.empty()) return;
  const Tensor rows = with_aligned_rows(call, as_matrix(call, x));
  const Tensor kept = with_aligned_rows(call, values);
  call.run(SparseLinear{to.form, tiling_for(call.processor(), extent(rows, 0), n)}, rows, kept,
           with_aligned_rows(call, metadata), to);
}

}  // namespace tilewright::ops
