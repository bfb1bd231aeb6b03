"""Attention in one pass over the keys, as a tile program."""

import math
from typing import Any, NamedTuple

import tilewright.language as T
from tilewright.math import cdiv
from tilewright.ops._attention_masks import Band
from tilewright.ops._machines import Machine
from tilewright.ops._programs import EXACT_FLOAT32, FAST_MATH, LOG2_E, kernels, strided
from tilewright.ops._sequences import Place, plan_type
from tilewright.ops._tiles import AttentionTiles


class Form(NamedTuple):
    """All that a kernel of attention is compiled for, but its tiles. Lengths are not among it."""

    dtype: str
    size: int
    value_size: int
    causal: bool
    has_window: bool
    packed: bool = False
    """The sequences lie end to end in a batch of one, and a plan says where each tile is."""
    scales_first: bool = False
    """The scale is such that scores must have it before their greatest is found."""

    @property
    def padded_sizes(self) -> tuple[int, int]:
        return cdiv(self.size, 16) * 16, cdiv(self.value_size, 16) * 16

    def place(self, Plan: Any, block: Any, tile: int, rows: Any, other_rows: Any) -> Place:
        if self.packed:
            return Place.planned(Plan, block)
        return Place(block * tile, 0, rows, 0, other_rows)

    def blocks(self, Plan: Any, tile: int, rows: Any) -> Any:
        return Plan.shape[0] if self.packed else T.ceildiv(rows, tile)


@T.macro
def clear_from(rows: Any, *tiles: Any) -> None:
    """Clears a neighbour's rows: they may be NaN, which no weight of zero would hide."""
    if rows < tiles[0].shape[0]:
        _clear_each(rows, tiles)


@T.macro
def _clear(rows: Any, tile: Any) -> None:
    for at in T.Parallel(*tile.shape):
        if (at[0] if len(tile.shape) > 1 else at) >= rows:
            tile[at] = 0


def _clear_each(rows: Any, tiles: tuple[Any, ...]) -> None:
    for tile in tiles:
        _clear(rows, tile)


class _Exact:
    """Finds the exponent of a score's weight, to base 2, from its distance to its row's top."""

    def __init__(self, gain: Any) -> None:
        self._gain = gain

    def exponent(self, score: Any, top: Any) -> Any:
        return (score - top) * self._gain

    def level(self, top: Any) -> Any:
        """What a row remembers of its top until the next step."""
        return top

    def fall(self, level: Any, higher: Any) -> Any:
        """How exponents change when the level rises."""
        return (level - higher) * self._gain


class _Fused:
    """The same by one FMA, which is all that there is time for beside tensor cores.

    The rounding of `top * gain` is common to a row, and so cancels. To keep it from overflowing a
    weight, the gain is lowered until that product is below 2**27. Neighbouring floats are then
    still 8 apart, so only the row's greatest scores count, as they should.
    """

    def __init__(self, gain: Any) -> None:
        self._gain = gain

    def exponent(self, score: Any, top: Any) -> Any:
        # A power of two that takes `top` to between 2 and 4. A comparison here would cost 3%.
        inverse = T.reinterpret(~T.reinterpret(top, T.int32) & 0x7F800000, T.float32)
        gain = T.min(self._gain, inverse * 2.0**25)
        return score * gain - top * gain

    def level(self, top: Any) -> Any:
        # The bound also keeps the product rounded, as it is in `exponent`.
        return T.max(top * self._gain, T.min_value(T.float32))

    def fall(self, level: Any, higher: Any) -> Any:
        return level - higher


@kernels(FAST_MATH, EXACT_FLOAT32)
def forward_kernel(machine: Machine, form: Form, tiles: AttentionTiles, saves: bool) -> Any:
    """If it `saves`, it also gives the logarithm of each row's sum of exponentials."""
    batch, heads, kv_heads, q_rows, k_rows = T.dynamic("batch, heads, kv_heads, m, n")
    dtype, (size, value_size), M, N = form.dtype, form.padded_sizes, tiles.queries, tiles.keys
    Exponents = _Fused if machine.is_gpu and dtype != T.float32 else _Exact

    @T.prim_func
    def attention(
        Q: strided((batch, heads, q_rows, form.size), dtype),
        K: strided((batch, kv_heads, k_rows, form.size), dtype),
        V: strided((batch, kv_heads, k_rows, form.value_size), dtype),
        Out: strided((batch, heads, q_rows, form.value_size), dtype),
        Lse: T.Tensor((batch, heads, q_rows), T.float32),
        Plan: plan_type(),
        window: T.int32,
        scale: T.float32,
    ) -> None:
        with T.Kernel(form.blocks(Plan, M, q_rows), heads, batch, threads=tiles.threads) as at:
            q, k = T.alloc_shared((M, size), dtype), T.alloc_shared((N, size), dtype)
            v = T.alloc_shared((N, value_size), dtype)
            scores, weights = T.alloc_fragment((M, N), T.float32), T.alloc_fragment((M, N), dtype)
            out = T.alloc_fragment((M, value_size), T.float32)
            top, shrink, total = (T.alloc_fragment((M,), T.float32) for _ in range(3))
            # Without tensor cores, other threads hold a row of `out` than hold that of `scores`.
            factor = T.alloc_shared((M,), T.float32) if dtype == T.float32 else shrink

            block, h, b = at
            first, q0, queries, k0, keys = form.place(Plan, block, M, q_rows, k_rows)
            g, rest = h // (heads // kv_heads), 1.0 if form.scales_first else scale
            exponents = Exponents(rest * LOG2_E)
            band = Band.of(form.causal, window if form.has_window else None, queries, keys)
            begin, end = band.tiles(first, M, keys, N)
            steps = T.if_then_else(first < queries, end - begin, 0) if form.packed else end - begin

            @T.macro
            def meet(key: Any, ragged: Any, is_stray: Any, trims: bool = False) -> None:
                """Takes in the tile of keys from `key` on. A `ragged` one has some to leave out."""
                T.copy(K[b, g, k0 + key, 0], k)
                T.gemm(q, k, scores, transpose_B=True, clear_accum=True)
                if form.scales_first:
                    for i, j in T.Parallel(M, N):
                        scores[i, j] *= scale
                if ragged or band.hides(key - first - (M - 1), key + (N - 1) - first):
                    for i, j in T.Parallel(M, N):
                        distance = key + j - first - i
                        if is_stray(key + j) or band.hides(distance, distance):
                            scores[i, j] = -T.infinity(T.float32)

                T.reduce_max(scores, top, clear=False)
                for i in T.Parallel(M):
                    shrink[i] = T.exp2(exponents.fall(shrink[i], exponents.level(top[i])))
                    total[i] *= shrink[i]
                for i, j in T.Parallel(M, N):
                    scores[i, j] = T.exp2(exponents.exponent(scores[i, j], top[i]))
                T.reduce_sum(scores, total, clear=False)
                if factor is not shrink:
                    T.copy(shrink, factor)
                for i, j in T.Parallel(M, value_size):
                    out[i, j] *= factor[i]
                for i in T.Parallel(M):  # There are no registers for a fragment of its own.
                    shrink[i] = exponents.level(top[i])
                T.copy(scores, weights)
                T.copy(V[b, g, k0 + key, 0], v)
                if trims:
                    clear_from(keys, v)
                T.gemm(weights, v, out)

            T.copy(Q[b, h, q0 + first, 0], q)
            T.clear(out)
            T.fill(total, T.if_then_else(keys < 0, math.nan, 0) if form.packed else 0)
            T.fill(top, T.min_value(T.float32))  # Unlike infinity, it can be taken from itself.
            T.copy(top, shrink)
            if form.packed:  # A ragged tile moves back, so as to hold none of a neighbour's keys.
                if steps > 0 and keys < N:
                    meet(0, True, lambda key: key >= keys, trims=True)
                for step in T.Pipelined(0 if keys < N else steps, num_stages=tiles.stages):
                    own = (end - 1 - step) * N
                    meet(T.min(own, keys - N), own + N > keys, lambda key, own=own: key < own)
            else:
                for step in T.Pipelined(steps, num_stages=tiles.stages):
                    own, is_last = (end - 1 - step) * N, step == 0  # The ragged tile goes first.
                    ragged = is_last and own + N > keys
                    meet(own, ragged, lambda key, is_last=is_last: T.And(is_last, key >= keys))

            for i in T.Parallel(M):
                shrink[i] = T.if_then_else(total[i] == 0, 0, 1 / total[i])
                if saves and first + i < queries:
                    Lse[b, h, q0 + first + i] = top[i] * rest + T.log(total[i])
            if factor is not shrink:
                T.copy(shrink, factor)
            for i, j in T.Parallel(M, value_size):
                if not form.packed or first + i < queries:
                    Out[b, h, q0 + first + i, j] = out[i, j] * factor[i]

    return attention
