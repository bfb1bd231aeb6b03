"""The GEMM of 8-bit matrices that have scales, as a tile program.

Tensor cores keep only about 14 bits of a sum of 8-bit floats. So such a sum starts anew after each
128 terms, and its parts are added up in float32. That is also where the scales of blocks come in.
"""

from typing import Any, NamedTuple

import tilewright.language as T
from tilewright.ops._machines import Machine
from tilewright.ops._programs import kernels, strided
from tilewright.ops._tiles import GemmTiles

BLOCK = 128
_RUN = 16  # The scales of so many blocks along K are loaded at once.


class Form(NamedTuple):
    a_dtype: str
    b_dtype: str
    dtype: str
    a_scales: str
    """ "one", "rows", "blocks", or "blocks.T" if those are stored transposed."""
    b_scales: str
    has_bias: bool


@kernels()
def scaled_kernel(machine: Machine, form: Form, tiles: GemmTiles) -> Any:
    M, N, K = T.dynamic("M, N, K")
    blocks, parts = form.b_scales == "blocks", tiles.k // BLOCK
    sum_dtype = T.int32 if form.a_dtype == "int8" else T.float32
    restarts = blocks or sum_dtype == T.float32

    def scales() -> Any:
        return strided([T.dynamic("size") for _ in range(1 + blocks)], T.float32)

    def of_a(row: Any, block: Any) -> tuple[Any, Any]:
        return (block, row) if form.a_scales == "blocks.T" else (row, block)

    @T.macro
    def multiply(A: Any, B: Any, m: Any, n: Any, block: Any, part: Any) -> None:
        a = T.alloc_shared((tiles.m, BLOCK), form.a_dtype)
        b = T.alloc_shared((tiles.n, BLOCK), form.b_dtype)
        T.copy(A[m, block * BLOCK], a)
        T.copy(B[n, block * BLOCK], b)
        T.gemm(a, b, part, transpose_B=True, clear_accum=restarts)

    @T.macro
    def add(c: Any, part: Any, a_scale: Any, b_scale: Any, k: Any) -> None:
        for i, j in T.Parallel(tiles.m, tiles.n):
            c[i, j] += part[i, j] * (a_scale[of_a(i, k)] * b_scale[k]) if blocks else part[i, j]

    @T.prim_func
    def scaled_matmul(
        A: strided((M, K), form.a_dtype),
        B: strided((N, K), form.b_dtype),
        AScale: scales(),
        BScale: scales(),
        Bias: T.Tensor((N,), form.dtype),
        C: strided((M, N), form.dtype),
    ) -> None:
        with T.Kernel(*tiles.grid(M, N), threads=tiles.threads) as (column, row):
            m, n, count = row * tiles.m, column * tiles.n, T.ceildiv(K, BLOCK)
            c = T.alloc_fragment((tiles.m, tiles.n), T.float32 if restarts else sum_dtype)
            first, second = (T.alloc_fragment(c.shape, sum_dtype) if restarts else c for _ in "12")
            a_scale = T.alloc_shared(of_a(tiles.m, _RUN), T.float32)
            b_scale = T.alloc_shared((_RUN if blocks else tiles.n,), T.float32)
            factor = T.alloc_fragment((tiles.m,), T.float32)
            if form.b_scales == "rows":
                T.copy(BScale[n], b_scale)
            if not blocks:
                for i in T.Parallel(tiles.m):
                    of_row = AScale[m + i if form.a_scales == "rows" else 0]
                    factor[i] = of_row * BScale[0] if form.b_scales == "one" else of_row

            T.clear(c)
            for run in T.Pipelined(T.ceildiv(count, _RUN) if blocks else 1, num_stages=2):
                if blocks:
                    T.copy(AScale[of_a(m, run * _RUN)], a_scale)
                    T.copy(BScale[n // BLOCK, run * _RUN], b_scale)
                length = T.min(count - run * _RUN, _RUN) if blocks else count
                for turn in T.Pipelined(T.ceildiv(length, parts), num_stages=tiles.stages):
                    multiply(A, B, m, n, run * _RUN + turn * parts, first)
                    if parts == 2:
                        multiply(A, B, m, n, run * _RUN + turn * parts + 1, second)
                    if restarts:
                        add(c, first, a_scale, b_scale, turn * parts)
                    if restarts and parts == 2:
                        add(c, second, a_scale, b_scale, turn * parts + 1)

            for i, j in T.Parallel(tiles.m, tiles.n):
                x = c[i, j] if blocks else c[i, j] * factor[i]
                scaled = x * b_scale[j] if form.b_scales == "rows" else x
                C[m + i, n + j] = scaled + Bias[n + j] if form.has_bias else scaled

    return scaled_matmul
