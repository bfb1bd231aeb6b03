#include "lower/cpu/interleave.h"

#include <map>
#include <vector>

#include "ir/traverse.h"
#include "lower/cpu/fills.h"
#include "lower/cpu/flushing.h"
#include "lower/cpu/forms.h"
#include "lower/cpu/transposes.h"

namespace tw {
namespace {

/// What stands for a tile.
struct Interleaved {
  Buffer words;
  Buffer least;  ///< For bfloat16: the variable that has its `least_exponent`.
};

Interleaved interleaved(const Gemm& gemm, const CpuTarget& target) {
  const Buffer& tile = gemm.b.buffer;
  std::vector<int64_t> shape = gemm.b.shape;
  shape[gemm.transpose_b ? 1 : 0] /= steps_in_word(tile->dtype);
  const Form form = Form::in_panels(shape, DType::U32, RegisterBlock::of(target, gemm).columns(),
                                    gemm.transpose_b);
  return {form.tile(tile->name, shape),
          is_float(tile->dtype) ? Buffer("least", DType::I32, Scope::Local, {1}) : Buffer()};
}

void fill_words(Code& code, const TileFill& fill, const Buffer& words, const CpuTarget& target) {
  if (words->panels->transposed) return fill_transposed(code, fill, words, target);
  code.parallel(words.static_shape(), [&](const std::vector<Expr>& i) {
    code.store(words, i, word_at(fill.tile()->dtype, i[0], [&](const Expr& k) {
                 return fill.value_at(code, k, i[1]);
               }));
  });
}

}  // namespace

Stmt interleave_operands(const Stmt& body, const CpuEnv& env) {
  std::map<Buffer, Interleaved> tiles;
  for_each<Gemm>(body, [&](const Gemm& gemm) {
    if (multiplier_of(gemm) != Multiplier::Widening && !gemm.b.buffer.in(Scope::Global))
      tiles.try_emplace(gemm.b.buffer, interleaved(gemm, env.target));
  });
  return rewrite_stmts(body, [&](const Stmt& s) {
    Code code(s.loc(), env.facts);
    if (const auto* op = s.as<Allocate>(); op && tiles.contains(op->buffer)) {
      const auto& [words, least] = tiles[op->buffer];
      code.allocate(words);
      if (least) code.allocate(least);
    } else if (const auto fill = TileFill::of(s); fill && tiles.contains(fill->tile())) {
      const auto& [words, least] = tiles[fill->tile()];
      fill_words(code, *fill, words, env.target);
      if (least) code.store(least, {i32(0)}, least_exponent_in_panels(code, words));
    } else if (const auto* product = s.as<Gemm>(); product && tiles.contains(product->b.buffer)) {
      const auto& [words, least] = tiles[product->b.buffer];
      Gemm gemm = *product;
      gemm.b = Region::whole(words);
      code.when(
          least ? nothing_is_flushed(least_exponent_in_rows(code, gemm.a), value_of(least))
                : boolean(true),
          [&] { code.add(gemm); }, [&] { code.add(with_multiplier(gemm, Multiplier::Widening)); });
    } else {
      return s;
    }
    return code.finish();
  });
}

}  // namespace tw
