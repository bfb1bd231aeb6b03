#include "lower/cpu/micro_kernels.h"

#include <algorithm>

#include "ir/traverse.h"
#include "lower/code.h"
#include "support/integer.h"

namespace tw {
namespace {

/// Calls `body` with the start and size of each whole step through `extent`, and of the rest.
void in_steps(Code& code, std::string name, int64_t extent, int64_t step,
              const std::function<void(const Expr&, int64_t)>& body) {
  code.loop(std::move(name), i32(extent / step), LoopKind::Rolled,
            [&](const Var& i) { body(i * step, step); });
  if (extent % step != 0) body(i32(extent / step * step), extent % step);
}

/// The last vector may reach into the padding of b and c.
void micro_kernel(Code& code, const Gemm& gemm, const Expr& row, int64_t rows, const Expr& column,
                  int64_t vectors, int lanes) {
  const DType dtype = gemm.c.buffer->dtype;
  const Type vector(dtype, lanes);
  const auto element = [](const Region& r, const Expr& i, const Expr& j, bool transposed,
                          int width) {
    return load(r.buffer, transposed ? r.at({j, i}) : r.at({i, j}), width);
  };

  std::vector<Buffer> sums;
  for (int64_t i = 0; i < rows * vectors; ++i) {
    sums.push_back(code.local("sum", dtype, lanes));
    code.store(sums.back(), {i32(0)}, constant(vector, 0));
  }
  const auto sum = [&](int64_t i, int64_t v) {
    return load(sums[i * vectors + v], {i32(0)}, lanes);
  };

  // Unrolling this loop only makes the C compiler move sums between registers.
  code.loop("k", i32(gemm.k()), LoopKind::Rolled, [&](const Var& k) {
    std::vector<Var> b;
    for (int64_t v = 0; v < vectors; ++v) {
      b.push_back(code.let("b", element(gemm.b, k, column + v * lanes, gemm.transpose_b, lanes)));
    }
    for (int64_t i = 0; i < rows; ++i) {
      const Var a =
          code.let("a", broadcast(element(gemm.a, row + i, k, gemm.transpose_a, 1), lanes));
      for (int64_t v = 0; v < vectors; ++v)
        code.store(sums[i * vectors + v], {i32(0)}, sum(i, v) + a * b[v]);
    }
  });

  for (int64_t i = 0; i < rows; ++i) {
    for (int64_t v = 0; v < vectors; ++v) {
      const std::vector<Expr> place = gemm.c.at({row + i, column + v * lanes});
      code.store(gemm.c.buffer, place,
                 select(gemm.clear, sum(i, v), load(gemm.c.buffer, place, lanes) + sum(i, v)));
    }
  }
}

}  // namespace

RegisterBlock RegisterBlock::of(const CpuTarget& target, DType dtype) {
  // Two vectors of b and two of a are in flight besides the sums. More than 12 rows gain nothing.
  return {std::min((target.vector_registers - 4) / 2, 12), 2, target.vector_bytes / bytes(dtype)};
}

Stmt expand_micro_kernels(const Stmt& body, const CpuTarget& target, Context& context) {
  return rewrite<Gemm>(body, [&](const Gemm& gemm, const Stmt& s) {
    const RegisterBlock shape = RegisterBlock::of(target, gemm.c.buffer->dtype);
    Code code(s.loc(), context.facts);
    in_steps(code, "panel", gemm.n(), shape.columns(), [&](const Expr& column, int64_t columns) {
      in_steps(code, "strip", gemm.m(), shape.rows, [&](const Expr& row, int64_t rows) {
        micro_kernel(code, gemm, row, rows, column, ceil_div(columns, shape.lanes), shape.lanes);
      });
    });
    return code.finish();
  });
}

}  // namespace tw
