"""Layer normalisation: two reductions over rows that are read once, and several outputs."""

import numpy as np

import tilewright as tw
import tilewright.language as T


@tw.jit
def layer_norm(X, weight, bias, dtype, eps=1e-5, rows=4, threads=128):
    M, N = T.dynamic("M"), T.const("N")
    X: T.Tensor((M, N), dtype)
    weight: T.Tensor((N,), dtype)
    bias: T.Tensor((N,), dtype)
    Y = T.empty((M, N), dtype)
    Scale = T.empty((M,), T.float32)  # A backward pass would want it.

    with T.Kernel(T.ceildiv(M, rows), threads=threads) as b:
        x = T.alloc_fragment((rows, N), T.float32)
        squares = T.alloc_fragment((rows, N), T.float32)
        total = T.alloc_fragment((rows,), T.float32)
        scale = T.alloc_fragment((rows,), T.float32)

        T.copy(X[b * rows, 0], x)
        T.reduce_sum(x, total, dim=1)
        for i, j in T.Parallel(rows, N):
            x[i, j] -= total[i] / N  # Centring first keeps the variance right for a large mean.
            squares[i, j] = x[i, j] * x[i, j]
        T.reduce_sum(squares, total, dim=1)
        for i in T.Parallel(rows):
            scale[i] = T.rsqrt(total[i] / N + eps)
        for i, j in T.Parallel(rows, N):
            Y[b * rows + i, j] = x[i, j] * scale[i] * weight[j] + bias[j]
        T.copy(scale, Scale[b * rows])

    return Y, Scale


if __name__ == "__main__":
    random = np.random.default_rng(0)
    x = random.normal(100, 1, (37, 600)).astype(np.float32)
    weight, bias = random.standard_normal((2, 600), np.float32)
    y, scale = layer_norm(x, weight, bias, T.float32)

    centred = x - x.mean(1, np.float64, keepdims=True)
    expected = 1 / np.sqrt(centred.var(1) + 1e-5)
    np.testing.assert_allclose(scale, expected, rtol=1e-5)
    np.testing.assert_allclose(y, centred * expected[:, None] * weight + bias, atol=2e-4)
    print("layer normalisation agrees with NumPy")
