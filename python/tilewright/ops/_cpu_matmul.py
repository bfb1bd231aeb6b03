"""The dense GEMM on a CPU: strips of one operand pass a panel of the other."""

from typing import Any

import tilewright.language as T
from tilewright._kernel import JITKernel
from tilewright.ops import _cpu_plans
from tilewright.ops._cpu_plans import Strips
from tilewright.ops._machines import Machine
from tilewright.ops._matmul_program import Form, gemm_kernel
from tilewright.ops._programs import kernels, strided


def _ordered(swapped: bool, first: Any, second: Any) -> tuple[Any, Any]:
    return (second, first) if swapped else (first, second)


@kernels()
def _in_strips(machine: Machine, form: Form, tiles: Strips) -> Any:
    """A block has `height` strips, so any number of rows is shared evenly and little is padding."""
    batch, M, N, K = T.dynamic("batch, M, N, K")
    dtype, batched = form.dtype, form.a_batched or form.b_batched
    strip, width, depth, swapped = tiles.rows, tiles.columns, tiles.depth, tiles.swapped
    # The product is of X and Y: A and B, or B's transpose and A's.
    rows, columns = _ordered(swapped, M, N)
    x_batched, y_batched = _ordered(swapped, form.a_batched, form.b_batched)
    x_transposed, y_transposed = (
        flag != swapped for flag in _ordered(swapped, form.a_transposed, form.b_transposed)
    )

    @T.prim_func
    def matmul(
        A: strided((batch,) * form.a_batched + _ordered(form.a_transposed, M, K), dtype),
        B: strided((batch,) * form.b_batched + _ordered(form.b_transposed, K, N), dtype),
        Bias: T.Tensor((N,), dtype),
        Residual: strided((batch,) * batched + (M, N), dtype),
        C: strided((batch,) * batched + (M, N), dtype),
        height: T.int32,
    ) -> None:
        X, Y = _ordered(swapped, A, B)
        grid = T.ceildiv(columns, width), T.ceildiv(rows, height * strip), batch if batched else 1
        with T.Kernel(*grid, threads=1) as at:
            left, top, matrix = at[0] * width, at[1] * height * strip, at[2:]
            x = T.alloc_shared(_ordered(x_transposed, strip, depth), dtype)
            y = T.alloc_shared(_ordered(y_transposed, depth, width), dtype)
            sums = T.alloc_shared((tiles.most * strip, width), T.float32)
            steps = T.max(T.ceildiv(K, depth), 1)

            turns = T.min(T.min(height, T.ceildiv(rows - top, strip)), tiles.most)

            def finish(m: Any, n: Any, total: Any) -> None:
                place = (*matrix * batched, m, n)
                c = form.activated(total, Bias, n)
                form.store(c, C, Residual, place)

            for step in T.Pipelined(steps):
                k = step * depth
                T.copy(Y[matrix * y_batched + _ordered(y_transposed, k, left)], y)
                for turn in T.Pipelined(turns):
                    first = top + turn * strip
                    kept = T.if_then_else(swapped or steps > 1, turn, 0) * strip
                    part = sums[kept : kept + strip, :]
                    T.copy(X[matrix * x_batched + _ordered(x_transposed, first, k)], x)
                    T.gemm(x, y, part, x_transposed, y_transposed, clear_accum=step == 0)
                    if not swapped and step == steps - 1:
                        for i, j in T.Parallel(strip, width):
                            finish(first + i, left + j, sums[kept + i, j])

            if swapped:
                for i, j in T.Parallel(width, turns * strip):
                    finish(left + i, top + j, sums[j, i])

    return matmul


def choose(
    machine: Machine, form: Form, shape: tuple[int, int, int, int]
) -> tuple[JITKernel, tuple[int, ...]]:
    """For so many matrices, rows, columns and depth: a kernel, and what it takes after C."""
    tiles, height = _cpu_plans.gemm(machine, form.a_transposed, form.b_transposed, *shape)
    if isinstance(tiles, Strips):
        return _in_strips(machine, form, tiles), (height,)
    return gemm_kernel(machine, form, tiles), ()
