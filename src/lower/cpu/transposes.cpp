#include "lower/cpu/transposes.h"

#include <algorithm>
#include <vector>

#include "ir/traverse.h"
#include "lower/code.h"
#include "lower/cpu/forms.h"
#include "lower/cpu/intrinsics.h"
#include "lower/cpu/steps.h"

namespace tw {

void fill_transposed(Code& code, const TileFill& fill, const Buffer& tile,
                     const CpuTarget& target) {
  const DType dtype = fill.tile()->dtype;
  const int64_t size = target.vector_bytes / 4;
  const int group = steps_in_word(dtype);
  const std::vector<Expr> shape = fill.is_whole() ? tile->shape : fill.extents();
  const std::vector<int64_t> band{size, tile.static_shape()[1] * group};
  const Form form = Form::in_rows(band, dtype);
  const Buffer rows = code.allocate(form.tile(tile->name + "_rows", band));
  // A square that is short of rows turns what was there before into the tile's padding.
  in_steps(code, "band", shape[0], size, [&](const Expr& first, int64_t count) {
    code.loop("row", i32(count), LoopKind::Rolled, [&](const Var& i) {
      code.loop("term", shape[1] * group, LoopKind::Vectorized, [&](const Var& j) {
        code.store(rows, {i, j}, fill.value_at(code, first + i, j));
      });
    });
    in_steps(code, "square", shape[1], size, [&](const Expr& column, int64_t columns) {
      if (columns == size) {
        return call(
            code, intrinsic::kTranspose,
            {i32(size), address(tile, {first, column}), i64(4 * tile->panels->width),
             address(rows, {i32(0), column * group}), i64(form.layout.width * bytes(dtype))});
      }
      code.parallel({count, columns}, [&](const std::vector<Expr>& i) {
        code.store(tile, {first + i[0], column + i[1]},
                   word_at(dtype, column + i[1], [&](const Expr& k) {
                     return load(rows, {i[0], k});
                   }));
      });
    });
  });
}

Stmt transpose_in_registers(const Stmt& body, const CpuEnv& env) {
  return rewrite_stmts(body, [&](const Stmt& s) {
    const auto fill = TileFill::of_corner(s);
    const auto is_of_squares = [&](const Expr& extent) {
      return env.facts.divides(env.target.vector_bytes / 4, extent) && !reads_memory(extent);
    };
    if (!fill || !(fill->is_whole() || std::ranges::all_of(fill->extents(), is_of_squares)))
      return s;
    const Buffer& tile = fill->tile();
    if (!tile->panels || !tile->panels->transposed || bytes(tile->dtype) != 4) return s;
    Code code(s.loc(), env.facts);
    fill_transposed(code, *fill, tile, env.target);
    return code.finish();
  });
}

}  // namespace tw
