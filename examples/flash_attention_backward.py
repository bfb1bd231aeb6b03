"""The gradients of attention: five GEMMs for each pair of tiles, and a scratch tensor.

The weights are computed again from `LogTotal`, which a forward pass leaves behind: for each query,
the logarithm of the sum of its exponentiated scores. The first axis is batches times heads.
"""

import numpy as np

import tilewright as tw
import tilewright.language as T


@tw.jit(pass_configs={tw.PassConfigKey.TL_ENABLE_FAST_MATH: True})
def attention_backward(Q, K, V, Out, dOut, LogTotal, dtype, causal=False, block=64):
    heads, length, size = T.const("heads, length, size")
    Q: T.Tensor((heads, length, size), dtype)
    K: T.Tensor((heads, length, size), dtype)
    V: T.Tensor((heads, length, size), dtype)
    Out: T.Tensor((heads, length, size), dtype)
    dOut: T.Tensor((heads, length, size), dtype)
    LogTotal: T.Tensor((heads, length), T.float32)
    dQ = T.empty((heads, length, size), T.float32)
    dK = T.empty((heads, length, size), dtype)
    dV = T.empty((heads, length, size), dtype)
    Mean = T.alloc_global((heads, length), T.float32)
    scale = size**-0.5
    blocks = T.ceildiv(length, block)

    # Softmax's derivative needs, for each query, the weighted mean of its weights' gradients.
    with T.Kernel(blocks, heads) as (bx, h):
        mean = T.alloc_reducer((block,), T.float32)
        T.clear(mean)
        for i, j in T.Parallel(block, size):
            mean[i] += T.float32(Out[h, bx * block + i, j]) * dOut[h, bx * block + i, j]
            dQ[h, bx * block + i, j] = 0
        T.finalize_reducer(mean)
        T.copy(mean, Mean[h, bx * block])

    # A block owns a tile of keys, and visits the queries. Its square tiles have a row for each key.
    with T.Kernel(blocks, heads) as (bx, h):
        q, k, v, d_out = (T.alloc_shared((block, size), dtype) for _ in range(4))
        dq, dk, dv = (T.alloc_fragment((block, size), T.float32) for _ in range(3))
        weights = T.alloc_fragment((block, block), T.float32)
        d_weights = T.alloc_fragment((block, block), T.float32)
        narrow_weights = T.alloc_fragment((block, block), dtype)
        d_scores = T.alloc_shared((block, block), dtype)

        T.copy(K[h, bx * block, 0], k)
        T.copy(V[h, bx * block, 0], v)
        T.clear(dk)
        T.clear(dv)

        for step in T.Pipelined(bx if causal else 0, blocks, num_stages=2):
            first = step * block
            T.copy(Q[h, first, 0], q)
            T.copy(dOut[h, first, 0], d_out)

            T.gemm(k, q, weights, transpose_B=True, clear_accum=True)
            for i, j in T.Parallel(block, block):
                key, query = bx * block + i, first + j
                weight = T.exp(weights[i, j] * scale - LogTotal[h, query])
                weights[i, j] = 0 if key >= length or (causal and key > query) else weight
            T.copy(weights, narrow_weights)
            T.gemm(narrow_weights, d_out, dv)

            T.gemm(v, d_out, d_weights, transpose_B=True, clear_accum=True)
            for i, j in T.Parallel(block, block):
                d_scores[i, j] = weights[i, j] * (d_weights[i, j] - Mean[h, first + j]) * scale
            T.gemm(d_scores, q, dk)
            T.gemm(d_scores, k, dq, transpose_A=True, clear_accum=True)
            T.atomic_add(dQ[h, first, 0], dq)  # Every tile of keys has a part in it.

        T.copy(dk, dK[h, bx * block, 0])
        T.copy(dv, dV[h, bx * block, 0])

    return dQ, dK, dV


def reference(q, k, v, d_out, causal):
    """What the forward pass gives, and the gradients."""
    q, k, v, d_out = (x.astype(np.float64) for x in (q, k, v, d_out))
    scale = q.shape[2] ** -0.5
    scores = q @ k.swapaxes(1, 2) * scale
    if causal:
        scores[:, ~np.tri(q.shape[1], dtype=bool)] = -np.inf
    log_total = np.logaddexp.reduce(scores, axis=2)
    weights = np.exp(scores - log_total[..., None])
    d_weights = d_out @ v.swapaxes(1, 2)
    d_scores = weights * (d_weights - (weights * d_weights).sum(2, keepdims=True)) * scale
    gradients = d_scores @ k, d_scores.swapaxes(1, 2) @ q, weights.swapaxes(1, 2) @ d_out
    return (weights @ v).astype(np.float16), log_total.astype(np.float32), gradients


if __name__ == "__main__":
    q, k, v, d_out = np.random.default_rng(0).standard_normal((4, 2, 168, 64)).astype(np.float16)
    for causal in (False, True):
        out, log_total, expected = reference(q, k, v, d_out, causal)
        gradients = attention_backward(q, k, v, out, d_out, log_total, T.float16, causal)
        np.testing.assert_allclose(gradients, expected, atol=4e-3)
    print("the backward pass of attention agrees with NumPy")
