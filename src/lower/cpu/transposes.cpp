#include "lower/cpu/transposes.h"

#include <algorithm>

#include "ir/traverse.h"
#include "lower/code.h"
#include "lower/cpu/forms.h"
#include "lower/cpu/intrinsics.h"
#include "lower/cpu/steps.h"

namespace tw {

Stmt transpose_in_registers(const Stmt& body, const CpuEnv& env) {
  return rewrite<Parallel>(body, [&](const Parallel& loop, const Stmt& s) {
    const std::vector<Stmt> stmts = statements(loop.body);
    const auto* store = stmts.empty() ? nullptr : stmts.back().as<Store>();
    if (!store || !std::all_of(stmts.begin(), stmts.end() - 1,
                               [](const Stmt& part) { return part.as<Let>(); }))
      return s;
    const Buffer& tile = store->buffer;
    if (!tile->panels || !tile->panels->transposed || bytes(tile->dtype) != 4 ||
        !equal(store->indices, {loop.vars.begin(), loop.vars.end()}) ||
        !equal(loop.extents, tile->shape))
      return s;

    const int64_t size = env.target.vector_bytes / 4;
    const std::vector<int64_t> shape = tile.static_shape();
    const std::vector<int64_t> band{size, shape[1]};
    const Form form = Form::in_rows(band, tile->dtype);
    Code code(s.loc(), env.facts);
    const Buffer rows = code.allocate(form.tile(tile->name + "_rows", band));
    // A square that is short of rows turns what was there before into the tile's padding.
    in_steps(code, "band", shape[0], size, [&](const Expr& first, int64_t count) {
      code.parallel({count, shape[1]}, [&](const std::vector<Expr>& i) {
        std::vector<Stmt> staged = stmts;
        staged.back() = {s.loc(), Store{rows, i, store->value}};
        code.add(
            clone(substitute(block(staged), {{loop.vars[0], first + i[0]}, {loop.vars[1], i[1]}})));
      });
      in_steps(code, "square", shape[1], size, [&](const Expr& column, int64_t columns) {
        if (columns == size) {
          return call(code, intrinsic::kTranspose,
                      {i32(size), address(tile, {first, column}), i32(tile->panels->width),
                       address(rows, {i32(0), column}), i32(form.layout.width)});
        }
        code.parallel({count, columns}, [&](const std::vector<Expr>& i) {
          code.store(tile, {first + i[0], column + i[1]}, load(rows, {i[0], column + i[1]}));
        });
      });
    });
    return code.finish();
  });
}

}  // namespace tw
