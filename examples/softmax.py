"""Softmax over rows: reductions, and results that are broadcast back over a tile."""

import numpy as np

import tilewright as tw
import tilewright.language as T

LOG2_E = 1.4426950408889634


@tw.jit(pass_configs={tw.PassConfigKey.TL_ENABLE_FAST_MATH: True})
def softmax(X, dtype, rows=1, threads=256):
    M, N = T.const("M, N")
    X: T.Tensor((M, N), dtype)
    Y = T.empty((M, N), dtype)

    with T.Kernel(T.ceildiv(M, rows), threads=threads) as b:
        x = T.alloc_fragment((rows, N), T.float32)
        top = T.alloc_fragment((rows,), T.float32)
        total = T.alloc_fragment((rows,), T.float32)

        T.copy(X[b * rows, 0], x)
        T.reduce_max(x, top, dim=1)
        for i, j in T.Parallel(rows, N):
            x[i, j] = T.exp2((x[i, j] - top[i]) * LOG2_E)
        T.reduce_sum(x, total, dim=1)
        for i, j in T.Parallel(rows, N):
            x[i, j] /= total[i]
        T.copy(x, Y[b * rows, 0])

    return Y


if __name__ == "__main__":
    x = np.random.default_rng(0).standard_normal((37, 1000), dtype=np.float32)
    expected = np.exp(x.astype(np.float64))
    expected /= expected.sum(axis=1, keepdims=True)
    np.testing.assert_allclose(softmax(x, T.float32, rows=4), expected, rtol=1e-5)
    print("softmax agrees with NumPy")
