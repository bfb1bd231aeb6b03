"""A GEMM of 8-bit integers: one kernel quantises rows, and another multiplies and rescales."""

import numpy as np

import tilewright as tw
import tilewright.language as T


@tw.jit
def quantise(X, rows=8):
    M, K = T.dynamic("M"), T.const("K")
    X: T.Tensor((M, K), T.float32)
    Q = T.empty((M, K), T.int8)
    Step = T.empty((M,), T.float32)

    with T.Kernel(T.ceildiv(M, rows)) as b:
        x = T.alloc_fragment((rows, K), T.float32)
        step = T.alloc_fragment((rows,), T.float32)

        T.copy(X[b * rows, 0], x)
        T.reduce_absmax(x, step, dim=1)
        for i in T.Parallel(rows):
            step[i] = T.max(step[i], 1e-30) / 127
        for i, j in T.Parallel(rows, K):
            Q[b * rows + i, j] = T.round(x[i, j] / step[i])
        T.copy(step, Step[b * rows])

    return Q, Step


@tw.jit
def matmul(A, A_step, B, B_step, block_M=64, block_N=64, block_K=64):
    M, N, K = T.const("M, N, K")
    A: T.Tensor((M, K), T.int8)
    A_step: T.Tensor((M,), T.float32)
    B: T.Tensor((N, K), T.int8)  # Tensor cores want both 8-bit operands contiguous along K.
    B_step: T.Tensor((N,), T.float32)
    C = T.empty((M, N), T.float32)

    with T.Kernel(T.ceildiv(N, block_N), T.ceildiv(M, block_M)) as (bx, by):
        a = T.alloc_shared((block_M, block_K), T.int8)
        b = T.alloc_shared((block_N, block_K), T.int8)
        acc = T.alloc_fragment((block_M, block_N), T.int32)

        T.clear(acc)
        for k in T.Pipelined(T.ceildiv(K, block_K), num_stages=3):
            T.copy(A[by * block_M, k * block_K], a)
            T.copy(B[bx * block_N, k * block_K], b)
            T.gemm(a, b, acc, transpose_B=True)
        for i, j in T.Parallel(block_M, block_N):
            row, column = by * block_M + i, bx * block_N + j
            C[row, column] = acc[i, j] * A_step[row] * B_step[column]

    return C


if __name__ == "__main__":
    random = np.random.default_rng(0)
    x, w = (random.standard_normal((rows, 208), np.float32) for rows in (100, 72))
    (a, a_step), (b, b_step) = quantise(x), quantise(w)

    np.testing.assert_allclose(a_step, np.abs(x).max(1) / 127, rtol=1e-6)
    np.testing.assert_allclose(a, x / a_step[:, None], atol=0.501)
    expected = (a.astype(np.int64) @ b.T) * np.outer(a_step, b_step)
    np.testing.assert_allclose(matmul(a, a_step, b, b_step), expected, rtol=1e-6)
    print("the quantised product agrees with NumPy")
