"""The gradients of attention, as a tile program.

A block holds a tile of keys and the accumulators of their gradients, and goes through the queries
that see them. It adds to the gradients of those queries atomically.
"""

import math
from typing import Any

import tilewright.language as T
from tilewright.language._debugging import report_unless
from tilewright.ops._attention_masks import Band
from tilewright.ops._attention_program import Form, clear_from
from tilewright.ops._machines import Machine
from tilewright.ops._programs import (
    EXACT_FLOAT32,
    FAST_MATH,
    LOG2_E,
    kernels,
    strided,
)
from tilewright.ops._sequences import Place, plan_type
from tilewright.ops._tiles import AttentionTiles

_ROWS = 64
_LARGEST_LSE = 2.0**17  # From here on, its rounding alone changes a row's weights by 1% and more.


@kernels()
def begin_kernel(machine: Machine, dtype: str, size: int, value_size: int) -> Any:
    """Gives each row its logarithm to base 2 and its `grad . out`, and clears its sums."""
    batch, heads, rows, padded = T.dynamic("batch, heads, rows, padded")

    @T.prim_func
    def begin(
        Grad: strided((batch, heads, rows, value_size), dtype),
        Out: strided((batch, heads, rows, value_size), dtype),
        Lse: T.Tensor((batch, heads, rows), T.float32),
        Rows: T.Tensor((2, batch, heads, padded), T.float32),
        Sums: T.Tensor((batch, heads, rows, size), T.float32),
    ) -> None:
        with T.Kernel(T.ceildiv(padded, _ROWS), heads, batch, threads=256) as (block, h, b):
            first = block * _ROWS
            delta = T.alloc_reducer((_ROWS,), T.float32)
            T.clear(delta)
            for i, j in T.Parallel(_ROWS, value_size):
                delta[i] += T.float32(Grad[b, h, first + i, j]) * Out[b, h, first + i, j]
            for i in T.Parallel(_ROWS):
                lse = Lse[b, h, first + i]
                is_coarse = T.isfinite(lse) and T.abs(lse) >= _LARGEST_LSE
                report_unless(not is_coarse, "attention has no gradient for scores beyond 131072")
                Rows[0, b, h, first + i] = math.nan if is_coarse else lse * LOG2_E
                Rows[1, b, h, first + i] = delta[i]
            for i, j in T.Parallel(_ROWS, size):
                Sums[b, h, first + i, j] = 0

    return begin


@kernels(FAST_MATH, EXACT_FLOAT32)
def backward_kernel(machine: Machine, form: Form, tiles: AttentionTiles) -> Any:
    batch, heads, kv_heads, q_rows, k_rows = T.dynamic("batch, heads, kv_heads, m, n")
    dtype, (size, value_size), M, N = form.dtype, form.padded_sizes, tiles.queries, tiles.keys

    @T.prim_func
    def attention_backward(
        Grad: strided((batch, heads, q_rows, form.value_size), dtype),
        Q: strided((batch, heads, q_rows, form.size), dtype),
        K: strided((batch, kv_heads, k_rows, form.size), dtype),
        V: strided((batch, kv_heads, k_rows, form.value_size), dtype),
        Rows: T.Tensor((2, batch, heads, T.dynamic("padded")), T.float32),
        Sums: T.Tensor((batch, heads, q_rows, form.size), T.float32),
        dK: strided((batch, kv_heads, k_rows, form.size), dtype),
        dV: strided((batch, kv_heads, k_rows, form.value_size), dtype),
        Plan: plan_type(),
        window: T.int32,
        scale: T.float32,
    ) -> None:
        with T.Kernel(form.blocks(Plan, N, k_rows), kv_heads, batch, threads=tiles.threads) as at:
            q, grad = T.alloc_shared((M, size), dtype), T.alloc_shared((M, value_size), dtype)
            k, v = T.alloc_shared((N, size), dtype), T.alloc_shared((N, value_size), dtype)
            lse, delta = T.alloc_shared((M,), T.float32), T.alloc_shared((M,), T.float32)
            p, dp = T.alloc_fragment((N, M), T.float32), T.alloc_fragment((N, M), T.float32)
            weights, ds = T.alloc_fragment((N, M), dtype), T.alloc_fragment((N, M), dtype)
            ds_of_all = T.alloc_shared((N, M), dtype)
            dq, dk = T.alloc_fragment((M, size), T.float32), T.alloc_fragment((N, size), T.float32)
            dv = T.alloc_fragment((N, value_size), T.float32)

            block, g, b = at
            first, k0, keys, q0, queries = form.place(Plan, block, N, k_rows, q_rows)
            group, gain = heads // kv_heads, scale * LOG2_E
            band = Band.of(form.causal, window if form.has_window else None, queries, keys)
            begin, end = band.transposed().tiles(first, N, queries, M)
            steps = T.if_then_else(first < keys, end - begin, 0) if form.packed else end - begin

            T.copy(K[b, g, k0 + first, 0], k)
            T.copy(V[b, g, k0 + first, 0], v)
            if form.packed:
                clear_from(keys - first, k, v)
            nothing = T.if_then_else(queries < 0, math.nan, 0) if form.packed else 0
            T.fill(dk, nothing)
            T.fill(dv, nothing)
            for h in T.serial(g * group, (g + 1) * group):
                for step in T.Pipelined(steps, num_stages=tiles.stages):
                    query = (begin + step) * M
                    T.copy(Q[b, h, q0 + query, 0], q)
                    T.copy(Rows[0, b, h, q0 + query], lse)
                    T.copy(Grad[b, h, q0 + query, 0], grad)
                    T.copy(Rows[1, b, h, q0 + query], delta)
                    if form.packed:
                        clear_from(queries - query, q, grad, delta)
                    T.gemm(k, q, p, transpose_B=True, clear_accum=True)
                    T.gemm(v, grad, dp, transpose_B=True, clear_accum=True)
                    for j, i in T.Parallel(N, M):
                        p[j, i] = T.exp2(p[j, i] * gain - lse[i])
                    ragged = first + N > keys or query + M > queries
                    if ragged or band.hides(first - query - (M - 1), first + (N - 1) - query):
                        for j, i in T.Parallel(N, M):
                            outside = first + j >= keys or query + i >= queries
                            distance = first + j - query - i
                            if outside or band.hides(distance, distance):
                                p[j, i] = 0
                    for j, i in T.Parallel(N, M):
                        ds[j, i] = p[j, i] * (dp[j, i] - delta[i])
                    T.copy(p, weights)
                    T.gemm(weights, grad, dv)
                    T.copy(ds, ds_of_all)
                    T.gemm(ds_of_all, k, dq, transpose_A=True, clear_accum=True)
                    T.gemm(ds, q, dk)
                    if form.packed and query + M > queries:
                        for i, d in T.Parallel(M, size):
                            if query + i >= queries:
                                dq[i, d] = 0
                    for i, d in T.Parallel(M, size):
                        T.atomic_add(Sums[b, h, q0 + query + i, d], dq[i, d])

            for j, d in T.Parallel(N, size):
                if not form.packed or first + j < keys:
                    dK[b, g, k0 + first + j, d] = dk[j, d] * scale
            for j, d in T.Parallel(N, value_size):
                if not form.packed or first + j < keys:
                    dV[b, g, k0 + first + j, d] = dv[j, d]

    return attention_backward


@kernels()
def end_kernel(machine: Machine, dtype: str, size: int, packed: bool) -> Any:
    batch, heads, rows = T.dynamic("batch, heads, rows")

    @T.prim_func
    def end(
        Sums: T.Tensor((batch, heads, rows, size), T.float32),
        dQ: strided((batch, heads, rows, size), dtype),
        Plan: plan_type(),
        scale: T.float32,
    ) -> None:
        with T.Kernel(T.ceildiv(rows, _ROWS), heads, batch, threads=256) as (block, h, b):
            factor = math.nan if packed and Place.planned(Plan, 0).other_length < 0 else scale
            for i, j in T.Parallel(_ROWS, size):
                dQ[b, h, block * _ROWS + i, j] = Sums[b, h, block * _ROWS + i, j] * factor

    return end
