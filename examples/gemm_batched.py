"""A batch of GEMMs: a third axis of the grid, a transposed operand, and an epilogue."""

import numpy as np

import tilewright as tw
import tilewright.language as T


@tw.jit
def linear_relu(X, W, bias, dtype, block_M=64, block_N=64, block_K=32):
    batch, M, N, K = T.const("batch, M, N, K")
    X: T.Tensor((batch, M, K), dtype)
    W: T.Tensor((batch, N, K), dtype)
    bias: T.Tensor((batch, N), dtype)
    Y = T.empty((batch, M, N), dtype)

    with T.Kernel(T.ceildiv(N, block_N), T.ceildiv(M, block_M), batch) as (bx, by, b):
        x = T.alloc_shared((block_M, block_K), dtype)
        w = T.alloc_shared((block_N, block_K), dtype)
        y = T.alloc_fragment((block_M, block_N), T.float32)

        T.clear(y)
        for k in T.Pipelined(T.ceildiv(K, block_K), num_stages=3):
            # A tile spans the last two axes. It is padded with zeros, not with the next matrix.
            T.copy(X[b, by * block_M, k * block_K], x)
            T.copy(W[b, bx * block_N, k * block_K], w)
            T.gemm(x, w, y, transpose_B=True)
        for i, j in T.Parallel(block_M, block_N):
            y[i, j] = T.max(y[i, j] + bias[b, bx * block_N + j], 0)
        T.copy(y, Y[b, by * block_M, bx * block_N])

    return Y


if __name__ == "__main__":
    random = np.random.default_rng(0)
    shapes = (3, 100, 80), (3, 72, 80), (3, 72)
    x, w, bias = (random.standard_normal(shape).astype(np.float16) for shape in shapes)
    expected = np.maximum(x.astype(np.float64) @ w.swapaxes(1, 2) + bias[:, None], 0)
    np.testing.assert_allclose(linear_relu(x, w, bias, T.float16), expected, rtol=1e-3, atol=1e-4)
    print("the batched product agrees with NumPy")
