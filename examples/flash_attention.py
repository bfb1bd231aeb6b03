"""Attention in one pass over the keys: two chained GEMMs around a running softmax."""

import numpy as np

import tilewright as tw
import tilewright.language as T


@tw.jit(pass_configs={tw.PassConfigKey.TL_ENABLE_FAST_MATH: True})
def attention(Q, K, V, dtype, causal=False, block_M=128, block_N=128, stages=2, threads=256):
    batch, heads, length, size = T.const("batch, heads, length, size")
    Q: T.Tensor((batch, heads, length, size), dtype)
    K: T.Tensor((batch, heads, length, size), dtype)
    V: T.Tensor((batch, heads, length, size), dtype)
    Out = T.empty((batch, heads, length, size), dtype)
    scale = size**-0.5 * 1.4426950408889634  # With log2(e) in it, exp2 serves for exp.
    blocks = T.ceildiv(length, block_M)

    with T.Kernel(blocks, heads, batch, threads=threads) as (bx, h, b):
        q = T.alloc_shared((block_M, size), dtype)
        k = T.alloc_shared((block_N, size), dtype)
        v = T.alloc_shared((block_N, size), dtype)
        scores = T.alloc_fragment((block_M, block_N), T.float32)
        weights = T.alloc_fragment((block_M, block_N), dtype)
        out = T.alloc_fragment((block_M, size), T.float32)
        top = T.alloc_fragment((block_M,), T.float32)
        shrink = T.alloc_fragment((block_M,), T.float32)
        total = T.alloc_fragment((block_M,), T.float32)

        first = (blocks - 1 - bx) * block_M  # The longest rows start first.
        seen = T.min(first + block_M, length) if causal else length
        T.copy(Q[b, h, first, 0], q)
        T.clear(out)
        T.clear(total)
        T.fill(top, -T.infinity(T.float32))

        for step in T.Pipelined(T.ceildiv(seen, block_N), num_stages=stages):
            T.copy(K[b, h, step * block_N, 0], k)
            T.gemm(q, k, scores, transpose_B=True, clear_accum=True)
            if (step + 1) * block_N > (first if causal else length):
                for i, j in T.Parallel(block_M, block_N):
                    key = step * block_N + j
                    if key >= length or (causal and key > first + i):
                        scores[i, j] = -T.infinity(T.float32)

            T.copy(top, shrink)
            T.reduce_max(scores, top, clear=False)
            for i in T.Parallel(block_M):
                shrink[i] = T.exp2((shrink[i] - top[i]) * scale)
                total[i] *= shrink[i]
            for i, j in T.Parallel(block_M, block_N):
                scores[i, j] = T.exp2(scores[i, j] * scale - top[i] * scale)
            T.reduce_sum(scores, total, clear=False)
            for i, j in T.Parallel(block_M, size):
                out[i, j] *= shrink[i]

            T.copy(scores, weights)
            T.copy(V[b, h, step * block_N, 0], v)
            T.gemm(weights, v, out)

        for i, j in T.Parallel(block_M, size):
            out[i, j] /= total[i]
        T.copy(out, Out[b, h, first, 0])

    return Out


def reference(q, k, v, causal):
    scores = q.astype(np.float64) @ k.swapaxes(2, 3) / np.sqrt(q.shape[3])
    if causal:
        scores[..., ~np.tri(q.shape[2], dtype=bool)] = -np.inf
    weights = np.exp(scores - scores.max(axis=3, keepdims=True))
    return weights / weights.sum(axis=3, keepdims=True) @ v


if __name__ == "__main__":
    q, k, v = np.random.default_rng(0).standard_normal((3, 1, 2, 300, 64)).astype(np.float16)
    for causal in (False, True):
        result = attention(q, k, v, T.float16, causal)
        np.testing.assert_allclose(result, reference(q, k, v, causal), atol=3e-3)
    print("attention agrees with NumPy")
