"""Attention of one new token in each sequence, over keys and values that are kept in pages."""

import functools
from typing import Any

import tilewright.language as T
from tilewright.language._debugging import report_unless
from tilewright.math import cdiv, next_power_of_2
from tilewright.ops import _decoding
from tilewright.ops._decoding import Division, Pages, RunningSoftmax, Tiling
from tilewright.ops._machines import Machine, machine_for
from tilewright.ops._operands import (
    FLOATS,
    INDICES,
    Tensor,
    as_column,
    dtype_of,
    require,
    with_dense_rows,
)
from tilewright.ops._overlap import separate_result
from tilewright.ops._programs import EXACT_FLOAT32, FAST_MATH, kernels, strided


@functools.cache
def _tiling(machine: Machine, group: int, page_size: int, size: int, itemsize: int) -> Tiling:
    if not machine.is_gpu:
        return Tiling(group, 64, 1)
    tile_bytes = 16384 if page_size % 64 == 0 and machine.has_wgmma else 8192
    keys = min(max(tile_bytes // next_power_of_2(size * itemsize), 16), 64)
    if itemsize == 4:
        return Tiling(min(group, 8), keys, 3)
    if group > 16 and machine.has_wgmma and size % 16 == 0 and size <= 256:
        return Tiling(64, keys, 3)
    return Tiling(16, keys, 3, min(4 * keys, 128))


def _blocks_at_once(machine: Machine, tiling: Tiling, page_size: int, row_bytes: int) -> int:
    """How many it takes to keep memory busy. Threads that gather need more than TMA."""
    if not machine.is_gpu:
        return machine.units
    uses_tma = machine.has_wgmma and page_size % tiling.keys == 0
    staged = 2 * tiling.stages * tiling.keys * row_bytes
    return machine.units * min(max((96 if uses_tma else 192) * 1024 // staged, 1), 4)


@kernels(FAST_MATH, EXACT_FLOAT32)
def _paged_attention(
    machine: Machine,
    tiling: Tiling,
    heads: int,
    page_shape: tuple[int, int, int],
    dtype: str,
    index: str,
    division: Division | None,
) -> Any:
    batch, pages, listed, splits = T.dynamic("batch, pages, listed, splits")
    (kv_heads, page_size, size), (rows, keys, stages, threads) = page_shape, tiling
    group = heads // kv_heads
    tiles = cdiv(group, rows)

    @T.prim_func
    def paged_attention(
        Q: strided((batch, heads, size), dtype),
        K: strided((pages, *page_shape), dtype),
        V: strided((pages, *page_shape), dtype),
        Table: T.Tensor((batch * listed, 1), index),
        Lengths: T.Tensor((batch, 1), index),
        scale: T.float32,
        Parts: strided((batch, heads, splits, size + _decoding.MARGIN), T.float32),
        Out: strided((batch, heads, size), dtype),
    ) -> None:
        count = splits if division else 1
        with T.Kernel(tiles * kv_heads, count, batch, threads=threads) as (bx, split, b):
            q = T.alloc_shared((rows, size), dtype)
            k = T.alloc_shared((keys, size), dtype)
            v = T.alloc_shared((keys, size), dtype)
            scores = T.alloc_fragment((rows, keys), T.float32)
            weights = T.alloc_shared((rows, keys), dtype)

            head, first = bx // tiles, bx // tiles * group + bx % tiles * rows
            cache = Pages(Table, listed, Lengths, b, page_size, keys, split, count, division)
            softmax = RunningSoftmax(rows, keys, size, scale)
            T.copy(Q[b, first : first + rows, :], q)
            for step in T.Pipelined(cache.steps, num_stages=stages):
                cache.load(step, k, lambda page, slot, j: K[page, head, slot, j])
                cache.load(step, v, lambda page, slot, j: V[page, head, slot, j])
                T.gemm(q, k, scores, transpose_B=True, clear_accum=True)
                softmax.weigh(scores, cache.left(step), weights)
                cache.trim(step, v)
                T.gemm(weights, v, softmax.sums)
            is_valid, end = cache.check(pages, threads), (head + 1) * group
            softmax.store(Parts if division else Out, b, first, end, split, is_valid, spare=q)

        if division:
            _decoding.merge(Parts, Out)

    return paged_attention


def paged_attention(
    q: Tensor,
    k_cache: Tensor,
    v_cache: Tensor,
    block_table: Tensor,
    lengths: Tensor,
    *,
    scale: float | None = None,
    out: Tensor | None = None,
) -> Tensor:
    """Attention of `q`, (batch, heads, size), over the first `lengths[b]` tokens of each sequence.

    The caches are (pages, kv_heads, page_size, size), and token `t` of sequence `b` is in page
    `block_table[b, t // page_size]`. A sequence of no tokens gives zeros.
    """
    require("q", q, [None] * 3, FLOATS)
    (batch, heads, size), dtype, machine = q.shape, dtype_of(q), machine_for(q)
    require("k_cache", k_cache, (None, None, None, size), [dtype])
    require("v_cache", v_cache, k_cache.shape, [dtype])
    table, lengths = _decoding.sequences(block_table, lengths, batch)
    _, kv_heads, page_size, _ = k_cache.shape
    if not kv_heads or heads % kv_heads:
        raise ValueError(f"'q' has {heads} heads, which is no multiple of the caches' {kv_heads}")
    _decoding.require_pages("k_cache", k_cache, page_size)
    _decoding.require_pages("v_cache", v_cache, page_size)
    out = separate_result(q.shape, out, q=q, k_cache=k_cache, v_cache=v_cache)
    if batch and heads and size:
        tiling = _tiling(machine, heads // kv_heads, page_size, size, dtype.bytes)
        blocks = kv_heads * cdiv(heads // kv_heads, tiling.rows)
        steps = cdiv(block_table.shape[1] * page_size, tiling.keys)
        at_once = _blocks_at_once(machine, tiling, page_size, size * dtype.bytes)
        division, parts = _decoding.divide(machine, out, blocks, steps, at_once)
        page_shape = kv_heads, page_size, size
        kernel = _paged_attention(
            machine, tiling, heads, page_shape, dtype, dtype_of(table), division
        )
        scale = size**-0.5 if scale is None else scale
        kernel(with_dense_rows(q), k_cache, v_cache, table, lengths, scale, parts, out)
    return out


@kernels()
def _append(
    machine: Machine, page_shape: tuple[int, int, int], dtype: str, index: str, position_dtype: str
) -> Any:
    batch, length, pages, listed = T.dynamic("batch, length, pages, listed")
    heads, page_size, size = page_shape

    @T.prim_func
    def append_to_cache(
        K: strided((batch, heads, length, size), dtype),
        V: strided((batch, heads, length, size), dtype),
        KCache: strided((pages, *page_shape), dtype),
        VCache: strided((pages, *page_shape), dtype),
        Table: T.Tensor((batch * listed, 1), index),
        Positions: T.Tensor((batch * length, 1), position_dtype),
    ) -> None:
        with T.Kernel(length, batch) as (t, b):
            k = T.alloc_fragment((heads, size), dtype)
            v = T.alloc_fragment((heads, size), dtype)
            T.copy(K[b, :, t, :], k)
            T.copy(V[b, :, t, :], v)
            position = Positions[b * length + t, 0]
            is_listed = position // page_size < listed
            report_unless(is_listed, "'positions' has one that is beyond 'block_table'")
            if position >= 0 and is_listed:
                page = Table[b * listed + position // page_size, 0]
                report_unless(0 <= page < pages, "'block_table' names a page that the cache lacks")
                T.copy(k, KCache[page, :, position % page_size, :])
                T.copy(v, VCache[page, :, position % page_size, :])

    return append_to_cache


def append_to_cache(
    k: Tensor, v: Tensor, k_cache: Tensor, v_cache: Tensor, block_table: Tensor, positions: Tensor
) -> None:
    """Writes keys and values, (batch, kv_heads, length, size), into the caches' pages.

    `positions`, (batch, length), says where in its sequence each token goes. A negative one is
    skipped.
    """
    require("k", k, [None] * 4, FLOATS)
    (batch, heads, length, size), dtype = k.shape, dtype_of(k)
    require("v", v, k.shape, [dtype])
    require("k_cache", k_cache, (None, heads, None, size), [dtype])
    require("v_cache", v_cache, k_cache.shape, [dtype])
    require("block_table", block_table, (batch, None), INDICES)
    require("positions", positions, (batch, length), INDICES)
    page_size = k_cache.shape[2]
    _decoding.require_pages("k_cache", k_cache, page_size)
    _decoding.require_pages("v_cache", v_cache, page_size)
    if batch and heads and length and size:
        indices = dtype_of(block_table), dtype_of(positions)
        kernel = _append(machine_for(k), (heads, page_size, size), dtype, *indices)
        places = as_column(block_table), as_column(positions)
        kernel(with_dense_rows(k), with_dense_rows(v), k_cache, v_cache, *places)
