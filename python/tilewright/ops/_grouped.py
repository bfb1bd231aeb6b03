"""The GEMMs of a mixture of experts: each run of rows meets its own weights."""

import functools
import math
from typing import Any

import tilewright.language as T
from tilewright.language._debugging import report_unless
from tilewright.math import cdiv, next_power_of_2
from tilewright.ops._machines import Machine, machine_for
from tilewright.ops._operands import (
    FLOATS,
    INDICES,
    Tensor,
    dense,
    dtype_of,
    require,
    result,
    with_dense_rows,
)
from tilewright.ops._overlap import separate_result
from tilewright.ops._programs import EXACT_FLOAT32, kernels, strided
from tilewright.ops._tiles import GemmTiles

_BAND = 8
"""So many tiles of rows go first, so that neighbouring blocks read the same weights."""


@functools.cache
def _tiles(machine: Machine, usual_rows: int, columns: int, itemsize: int) -> GemmTiles:
    """Few rows to an expert leave only its weights to be read, by many blocks with many stages."""
    if not machine.is_gpu:
        return GemmTiles(min(usual_rows, 128), 128, 256)
    if itemsize == 4:
        return GemmTiles(min(2 * usual_rows, 64), 64, 32, 3, 128)
    if usual_rows <= 16 and machine.has_wgmma:
        return GemmTiles(2 * usual_rows, 128, 128, 4, 128)
    if usual_rows <= 64:
        return GemmTiles(64, 128, 64, 4, 128)
    is_wide = machine.has_wgmma and cdiv(columns, 256) * 256 <= 1.1 * columns
    return GemmTiles(128, 256 if is_wide else 128, 64, 4 if machine.has_wgmma else 3, 256)


@T.macro
def _plan(Ends: Any, Plan: Any, M: Any, rows: int) -> None:
    """The kernel that gives each tile its expert, its first row, and its expert's end.

    Rows after the last expert's are a group as well. Spare tiles come last, so that those which
    share operands run side by side. If the ends are wrong, every tile has the expert `experts + 1`.
    """
    experts = Ends.shape[0]
    with T.Kernel(T.ceildiv(Plan.shape[0], 128)) as block:
        for i in T.Parallel(128):
            tile = block * 128 + i
            left: Any = T.alloc_var(T.int32, tile)
            start: Any = T.alloc_var(T.int32, 0)
            is_valid: Any = T.alloc_var(T.bool, True)
            Plan[tile, 0], Plan[tile, 1], Plan[tile, 2] = experts, 0, 0
            for group in T.serial(experts + 1):
                end = T.int32(T.if_then_else(group < experts, T.clamp(Ends[group], start, M), M))
                count = T.ceildiv(end - start, rows)
                if 0 <= left < count:
                    Plan[tile, 0], Plan[tile, 1], Plan[tile, 2] = group, start + left * rows, end
                is_valid = is_valid and (group == experts or Ends[group] == end)
                left, start = left - count, end
            report_unless(is_valid, "'offsets' falls, or leaves the rows of 'x'")
            if not is_valid:
                Plan[tile, 0] = experts + 1


@kernels(EXACT_FLOAT32)
def _grouped_matmul(
    machine: Machine,
    tiles: GemmTiles,
    weight_shape: tuple[int, int, int],
    dtype: str,
    index: str,
) -> Any:
    M, (experts, N, K) = T.dynamic("M"), weight_shape
    rows, columns, depth = tiles.m, tiles.n, tiles.k

    @T.prim_func
    def grouped_matmul(
        X: strided((M, K), dtype),
        W: strided(weight_shape, dtype),
        Ends: T.Tensor((experts,), index),
        Plan: T.Tensor((T.dynamic("planned"), 3), T.int32),
        Y: strided((M, N), dtype),
    ) -> None:
        _plan(Ends, Plan, M, rows)
        grid = _BAND, cdiv(N, columns), Plan.shape[0] // _BAND
        with T.Kernel(*grid, threads=tiles.threads) as (by, bx, bz):
            x = T.alloc_shared((rows, depth), dtype)
            w = T.alloc_shared((columns, depth), dtype)
            y = T.alloc_fragment((rows, columns), T.float32)

            tile = bz * _BAND + by
            group, m, end, n = Plan[tile, 0], Plan[tile, 1], Plan[tile, 2], bx * columns
            steps = T.if_then_else(group < experts, cdiv(K, depth), 0)
            T.fill(y, T.if_then_else(group > experts, math.nan, 0))
            for k in T.Pipelined(steps, num_stages=tiles.stages):
                T.copy(X[m : m + rows, k * depth : (k + 1) * depth], x)
                T.copy(W[group, n : n + columns, k * depth : (k + 1) * depth], w)
                T.gemm(x, w, y, transpose_B=True)
            if m < end:  # Through shared memory, so that a part of a tile has wide stores too.
                staged = T.alloc_shared((rows, columns), dtype)
                T.copy(y, staged)
                for i, j in T.Parallel(rows, columns):
                    if m + i < end:
                        Y[m + i, n + j] = staged[i, j]

    return grouped_matmul


def grouped_matmul(
    x: Tensor, weight: Tensor, offsets: Tensor, *, out: Tensor | None = None
) -> Tensor:
    """`x[offsets[e - 1]:offsets[e]] @ weight[e].T` for each expert `e`.

    `x` is (M, K), sorted by expert, and `weight` is (experts, N, K). `offsets` has where each
    expert's rows end, as `cumsum` of their counts gives it. Rows after the last get zeros.
    """
    require("x", x, [None] * 2, FLOATS)
    (M, K), dtype, machine = x.shape, dtype_of(x), machine_for(x)
    require("weight", weight, (None, None, K), [dtype])
    experts, N, _ = weight.shape
    require("offsets", offsets, (experts,), INDICES)
    out = separate_result((M, N), out, x=x, weight=weight)
    if M and N:
        usual_rows = min(max(next_power_of_2(cdiv(M, max(experts, 1))), 8), 128)
        tiles = _tiles(machine, usual_rows, N, dtype.bytes)
        kernel = _grouped_matmul(machine, tiles, (experts, N, K), dtype, dtype_of(offsets))
        plan = result(x, (cdiv(M // tiles.m + experts + 1, _BAND) * _BAND, 3), "int32")
        kernel(with_dense_rows(x), with_dense_rows(weight), dense(offsets), plan, out)
    return out
