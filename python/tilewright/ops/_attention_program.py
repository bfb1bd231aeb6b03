"""Attention in one pass over the keys, as a tile program."""

from typing import Any, NamedTuple

import tilewright.language as T
from tilewright.ops._attention_masks import Band
from tilewright.ops._machines import Machine
from tilewright.ops._programs import EXACT_FLOAT32, FAST_MATH, LOG2_E, kernels, strided
from tilewright.ops._tiles import AttentionTiles

# Below every score, but finite, so that a row that has seen no key yet makes no NaN.
_LOWEST = -1e30


class Form(NamedTuple):
    """All that a kernel of attention is compiled for, but its tiles. Lengths are not among it."""

    dtype: str
    size: int
    causal: bool
    has_window: bool
    packed: bool = False
    """The sequences lie end to end in a batch of one, and tables say where each starts."""

    @property
    def padded_size(self) -> int:
        return (self.size + 15) // 16 * 16

    def sequence(self, starts: Any, number: Any, length: Any) -> tuple[Any, Any, Any]:
        """A sequence's place in the batch, its first row, and its length."""
        if not self.packed:
            return number, 0, length
        return 0, starts[number], starts[number + 1] - starts[number]


@kernels(FAST_MATH, EXACT_FLOAT32)
def forward_kernel(machine: Machine, form: Form, tiles: AttentionTiles, saves: bool) -> Any:
    """If it `saves`, it also gives the logarithm of each row's sum of exponentials."""
    batch, heads, kv_heads, q_rows, k_rows, count = T.dynamic("batch, heads, kv_heads, m, n, count")
    dtype, size, M, N = form.dtype, form.padded_size, tiles.queries, tiles.keys

    def below(x: Any, top: Any, gain: Any) -> Any:
        """Beside tensor cores one FMA must do, though it leaves the rounding of `top * gain`."""
        if machine.is_gpu and dtype != T.float32:
            return x * gain - top * gain
        return (x - top) * gain

    @T.prim_func
    def attention(
        Q: strided((batch, heads, q_rows, form.size), dtype),
        K: strided((batch, kv_heads, k_rows, form.size), dtype),
        V: strided((batch, kv_heads, k_rows, form.size), dtype),
        Out: strided((batch, heads, q_rows, form.size), dtype),
        Lse: T.Tensor((batch, heads, q_rows), T.float32),
        QStarts: T.Tensor((count + 1 if form.packed else 1,), T.int32),
        KStarts: T.Tensor((count + 1 if form.packed else 1,), T.int32),
        longest: T.int32,
        window: T.int32,
        scale: T.float32,
    ) -> None:
        grid = T.ceildiv(longest, M), heads, count if form.packed else batch
        with T.Kernel(*grid, threads=tiles.threads) as (block, h, sequence):
            q, k, v = (T.alloc_shared((rows, size), dtype) for rows in (M, N, N))
            scores, weights = T.alloc_fragment((M, N), T.float32), T.alloc_fragment((M, N), dtype)
            out = T.alloc_fragment((M, size), T.float32)
            top, shrink, total = (T.alloc_fragment((M,), T.float32) for _ in range(3))
            # Without tensor cores, other threads hold a row of `out` than hold that of `scores`.
            factor = T.alloc_shared((M,), T.float32) if dtype == T.float32 else shrink

            b, q0, queries = form.sequence(QStarts, sequence, q_rows)
            b, k0, keys = form.sequence(KStarts, sequence, k_rows)
            first, g, gain = block * M, h // (heads // kv_heads), scale * LOG2_E
            band = Band.of(form.causal, window if form.has_window else None, queries, keys)
            begin, end = band.tiles(first, M, keys, N)
            steps = T.if_then_else(first < queries, end - begin, 0) if form.packed else end - begin

            T.copy(Q[b, h, q0 + first, 0], q)
            T.clear(out)
            T.clear(total)
            T.fill(top, _LOWEST)
            for step in T.Pipelined(steps, num_stages=tiles.stages):
                key = (end - 1 - step) * N  # The last keys first, as their tile is the ragged one.
                T.copy(K[b, g, k0 + key, 0], k)
                T.gemm(q, k, scores, transpose_B=True, clear_accum=True)
                ragged = step == 0 and key + N > keys
                if ragged or band.hides(key - first - (M - 1), key + (N - 1) - first):
                    for i, j in T.Parallel(M, N):
                        distance = key + j - first - i
                        if (step == 0 and key + j >= keys) or band.hides(distance, distance):
                            scores[i, j] = -T.infinity(T.float32)

                T.copy(top, shrink)
                T.reduce_max(scores, top, clear=False)
                for i in T.Parallel(M):
                    shrink[i] = T.exp2((shrink[i] - top[i]) * gain)
                    total[i] *= shrink[i]
                for i, j in T.Parallel(M, N):
                    scores[i, j] = T.exp2(below(scores[i, j], top[i], gain))
                T.reduce_sum(scores, total, clear=False)
                if factor is not shrink:
                    T.copy(shrink, factor)
                for i, j in T.Parallel(M, size):
                    out[i, j] *= factor[i]
                T.copy(scores, weights)
                T.copy(V[b, g, k0 + key, 0], v)
                T.gemm(weights, v, out)

            for i in T.Parallel(M):
                shrink[i] = T.if_then_else(total[i] == 0, 0, 1 / total[i])
                if saves and first + i < queries:
                    Lse[b, h, q0 + first + i] = top[i] * scale + T.log(total[i])
            if factor is not shrink:
                T.copy(shrink, factor)
            for i, j in T.Parallel(M, size):
                if not form.packed or first + i < queries:
                    Out[b, h, q0 + first + i, j] = out[i, j] * factor[i]

    return attention
