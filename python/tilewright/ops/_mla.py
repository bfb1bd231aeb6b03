"""Multi-head latent attention in decoding: heads share one key, which begins with its value."""

import functools
from typing import Any

import tilewright.language as T
from tilewright.math import cdiv
from tilewright.ops import _decoding
from tilewright.ops._decoding import Division, Pages, RunningSoftmax, Tiling
from tilewright.ops._machines import Machine, machine_for
from tilewright.ops._operands import (
    FLOATS,
    Tensor,
    dtype_of,
    require,
    with_dense_rows,
)
from tilewright.ops._overlap import separate_result
from tilewright.ops._programs import EXACT_FLOAT32, FAST_MATH, kernels, strided


@functools.cache
def _tiling(machine: Machine, heads: int, size: int, itemsize: int) -> Tiling:
    """The largest tiles that fit."""
    if not machine.is_gpu:
        return Tiling(min(heads, 64), 64, 1)
    most_rows = 8 if itemsize == 4 else 64 if heads > 16 and machine.has_wgmma else 16
    for stages in (2, 1):
        for rows in (most_rows, min(most_rows, 16)):
            for keys in (64, 32, 16):
                held = ((rows + stages * keys) * size + rows * keys) * itemsize
                if held + 2048 <= machine.shared_bytes:
                    return Tiling(rows, keys, stages, 256 if rows == 64 else 4 * keys)
    raise ValueError(f"'q' has heads of size {size}, which are too large for {machine.arch}")


@kernels(FAST_MATH, EXACT_FLOAT32)
def _mla_decode(
    machine: Machine,
    tiling: Tiling,
    heads: int,
    page_size: int,
    sizes: tuple[int, int],
    dtype: str,
    index: str,
    division: Division | None,
) -> Any:
    batch, pages, listed, splits = T.dynamic("batch, pages, listed, splits")
    (latent, rest), (rows, keys, stages, threads) = sizes, tiling

    @T.prim_func
    def mla_decode(
        Q: strided((batch, heads, latent + rest), dtype),
        Cache: strided((pages, page_size, latent + rest), dtype),
        Table: T.Tensor((batch * listed, 1), index),
        Lengths: T.Tensor((batch, 1), index),
        scale: T.float32,
        Parts: strided((batch, heads, splits, latent + _decoding.MARGIN), T.float32),
        Out: strided((batch, heads, latent), dtype),
    ) -> None:
        count = splits if division else 1
        with T.Kernel(cdiv(heads, rows), count, batch, threads=threads) as (bx, split, b):
            q, q_rest = (T.alloc_shared((rows, size), dtype) for size in sizes)
            v, k_rest = (T.alloc_shared((keys, size), dtype) for size in sizes)
            scores = T.alloc_fragment((rows, keys), T.float32)
            weights = T.alloc_shared((rows, keys), dtype)

            cache = Pages(Table, listed, Lengths, b, page_size, keys, split, count, division)
            softmax = RunningSoftmax(rows, keys, latent, scale)
            T.copy(Q[b, bx * rows : (bx + 1) * rows, :latent], q)
            T.copy(Q[b, bx * rows : (bx + 1) * rows, latent:], q_rest)
            is_valid = cache.check(pages, threads)  # While the first tiles are under way.
            for step in T.Pipelined(cache.steps, num_stages=stages):
                cache.load(step, v, lambda page, slot, j: Cache[page, slot, j])
                cache.load(step, k_rest, lambda page, slot, j: Cache[page, slot, latent + j])
                T.gemm(q, v, scores, transpose_B=True, clear_accum=True)
                T.gemm(q_rest, k_rest, scores, transpose_B=True)
                softmax.weigh(scores, cache.left(step), weights)
                cache.trim(step, v)
                T.gemm(weights, v, softmax.sums)
            softmax.store(Parts if division else Out, b, bx * rows, heads, split, is_valid, spare=q)

        if division:
            _decoding.merge(Parts, Out)

    return mla_decode


def mla_decode(
    q: Tensor,
    cache: Tensor,
    block_table: Tensor,
    lengths: Tensor,
    *,
    scale: float,
    value_size: int = 512,
    out: Tensor | None = None,
) -> Tensor:
    """Attention of `q`, (batch, heads, size), over a cache of (pages, page_size, size).

    Each token's first `value_size` elements are also its value. The table and the lengths are as
    for `paged_attention`. `scale` has no default, since the model's own is not that of `size`.
    """
    require("q", q, [None] * 3, FLOATS)
    (batch, heads, size), dtype, machine = q.shape, dtype_of(q), machine_for(q)
    require("cache", cache, (None, None, size), [dtype])
    table, lengths = _decoding.sequences(block_table, lengths, batch)
    page_size = cache.shape[1]
    _decoding.require_pages("cache", cache, page_size)
    if not 0 < value_size < size:
        raise ValueError(f"'value_size' is {value_size}, but must be from 1 to {size - 1}")
    out = separate_result((batch, heads, value_size), out, q=q, cache=cache)
    if batch and heads:
        tiling = _tiling(machine, heads, size, dtype.bytes)
        steps = cdiv(block_table.shape[1] * page_size, tiling.keys)
        blocks = cdiv(heads, tiling.rows)
        division, parts = _decoding.divide(machine, out, blocks, steps, machine.units)
        sizes = value_size, size - value_size
        kernel = _mla_decode(
            machine, tiling, heads, page_size, sizes, dtype, dtype_of(table), division
        )
        kernel(with_dense_rows(q), cache, table, lengths, scale, parts, out)
    return out
