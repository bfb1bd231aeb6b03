"""The products of a mixture of experts: each run of rows meets its own weights."""

import functools
from typing import Any

import tilewright.language as T
from tilewright.math import cdiv, next_power_of_2
from tilewright.ops._machines import Machine, machine_for
from tilewright.ops._operands import (
    FLOATS,
    INDICES,
    Tensor,
    dense,
    dtype_of,
    require,
    with_dense_rows,
)
from tilewright.ops._overlap import separate_result
from tilewright.ops._programs import EXACT_FLOAT32, kernels, strided
from tilewright.ops._tiles import ProductTiles


@functools.cache
def _tiles(machine: Machine, usual_rows: int, columns: int, itemsize: int) -> ProductTiles:
    """Few rows to an expert leave only its weights to be read, by many blocks with deep rings."""
    if not machine.is_gpu:
        return ProductTiles(min(usual_rows, 128), 128, 256)
    if itemsize == 4:
        return ProductTiles(min(usual_rows, 64), 64, 32, 3, 128)
    if usual_rows <= 64:
        return ProductTiles(64, 128, 64, 4, 128)
    is_wide = machine.has_wgmma and cdiv(columns, 256) * 256 <= 1.1 * columns
    return ProductTiles(128, 256 if is_wide else 128, 64, 4 if machine.has_wgmma else 3, 256)


@T.macro
def _last_at_most(limit: Any, rising: Any, first: Any, stride: int) -> Any:
    """A binary search among the `2 * stride` numbers from `first`."""
    if stride == 0:
        return first
    found = T.if_then_else(rising(first + stride) <= limit, first + stride, first)
    return _last_at_most(limit, rising, found, stride // 2)


@kernels(EXACT_FLOAT32)
def _grouped_matmul(
    machine: Machine,
    tiles: ProductTiles,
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
        Y: strided((M, N), dtype),
    ) -> None:
        def start(group: Any) -> Any:
            """The rows after the last expert's are a group as well, and get zeros."""
            return T.int32(T.if_then_else(group > experts, M, T.clamp(Ends[group - 1], 0, M)))

        def first_tile(group: Any) -> Any:
            """A spare tile for each group saves summing the counts of those before it."""
            return start(group) // rows + group

        with T.Kernel(cdiv(N, columns), M // rows + experts + 1, threads=tiles.threads) as (
            bx,
            tile,
        ):
            x = T.alloc_shared((rows, depth), dtype)
            w = T.alloc_shared((columns, depth), dtype)
            y = T.alloc_fragment((rows, columns), T.float32)

            group = _last_at_most(tile, first_tile, 0, next_power_of_2(experts + 1) // 2)
            m, n = start(group) + (tile - first_tile(group)) * rows, bx * columns
            end = start(group + 1)
            steps = T.if_then_else(m < end and group < experts, cdiv(K, depth), 0)
            T.clear(y)
            for k in T.Pipelined(steps, num_stages=tiles.stages):
                T.copy(X[m : m + rows, k * depth : (k + 1) * depth], x)
                T.copy(W[group, n : n + columns, k * depth : (k + 1) * depth], w)
                T.gemm(x, w, y, transpose_B=True)
            if m < end:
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
        usual_rows = min(max(next_power_of_2(cdiv(M, max(experts, 1))), 16), 128)
        tiles = _tiles(machine, usual_rows, N, dtype.bytes)
        kernel = _grouped_matmul(machine, tiles, (experts, N, K), dtype, dtype_of(offsets))
        kernel(with_dense_rows(x), with_dense_rows(weight), dense(offsets), out)
    return out
