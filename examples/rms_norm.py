"""RMS normalisation: a number of rows that is not fixed when compiling, and a vector of weights."""

import numpy as np

import tilewright as tw
import tilewright.language as T


@tw.jit(out_idx=-1)
def make_rms_norm(width, dtype, eps=1e-6, rows=1, threads=256):
    M = T.dynamic("M")

    @T.prim_func
    def rms_norm(
        X: T.Tensor((M, width), dtype),
        weight: T.Tensor((width,), dtype),
        Y: T.Tensor((M, width), dtype),
    ):
        with T.Kernel(T.ceildiv(M, rows), threads=threads) as b:
            x = T.alloc_fragment((rows, width), T.float32)
            squares = T.alloc_reducer((rows,), T.float32)

            T.copy(X[b * rows, 0], x)
            T.clear(squares)
            for i, j in T.Parallel(rows, width):
                squares[i] += x[i, j] * x[i, j]
            T.finalize_reducer(squares)
            for i, j in T.Parallel(rows, width):
                Y[b * rows + i, j] = x[i, j] * T.rsqrt(squares[i] / width + eps) * weight[j]

    return rms_norm


if __name__ == "__main__":
    random = np.random.default_rng(0)
    kernel = make_rms_norm(768, T.float32, rows=2)
    for count in (1, 33):
        x, weight = random.standard_normal((count, 768), np.float32), random.random(768, np.float32)
        expected = x / np.sqrt((x.astype(np.float64) ** 2).mean(1, keepdims=True) + 1e-6) * weight
        np.testing.assert_allclose(kernel(x, weight), expected, rtol=1e-5)
    print("RMS normalisation agrees with NumPy")
