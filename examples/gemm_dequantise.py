"""A GEMM with 4-bit weights, which are unpacked in registers and multiplied from there."""

import numpy as np

import tilewright as tw
import tilewright.language as T


@tw.jit
def linear(X, W, Scale, group=64, block_M=32, block_N=64):
    """`X @ weights.T`. A byte of `W` holds two weights plus 8, and each `group` has a scale."""
    M, N, K = T.const("M, N, K")
    X: T.Tensor((M, K), T.float16)
    W: T.Tensor((N, K // 2), T.uint8)
    Scale: T.Tensor((N, K // group), T.float16)
    Y = T.empty((M, N), T.float16)

    with T.Kernel(T.ceildiv(N, block_N), T.ceildiv(M, block_M)) as (bx, by):
        x = T.alloc_shared((block_M, group), T.float16)
        packed = T.alloc_shared((block_N, group // 2), T.uint8)
        weights = T.alloc_fragment((block_N, group), T.float16)
        # Hopper takes only the left operand from registers, so this is the transpose of Y's tile.
        y = T.alloc_fragment((block_N, block_M), T.float32)

        T.clear(y)
        for k in T.Pipelined(K // group, num_stages=3):
            T.copy(X[by * block_M, k * group], x)
            T.copy(W[bx * block_N, k * (group // 2)], packed)
            for n, j in T.Parallel(block_N, group):
                code = (packed[n, j // 2] >> (j % 2 * 4)) & 15
                weights[n, j] = (code - 8) * Scale[bx * block_N + n, k]
            T.gemm(weights, x, y, transpose_B=True)
        for n, m in T.Parallel(block_N, block_M):
            Y[by * block_M + m, bx * block_N + n] = y[n, m]

    return Y


if __name__ == "__main__":
    random = np.random.default_rng(0)
    x = random.standard_normal((40, 256)).astype(np.float16)
    codes = random.integers(0, 16, (100, 256), np.uint8)
    scale = random.uniform(0.01, 0.1, (100, 4)).astype(np.float16)

    weights = (codes.astype(np.float16) - 8) * scale.repeat(64, axis=1)
    result = linear(x, codes[:, ::2] | codes[:, 1::2] << 4, scale)
    np.testing.assert_allclose(result, x.astype(np.float64) @ weights.T, rtol=1e-3, atol=1e-4)
    print("the product with 4-bit weights agrees with NumPy")
